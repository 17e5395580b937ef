"""What each tensor of a checkpoint is, what to call it, and which is which in two checkpoints."""
