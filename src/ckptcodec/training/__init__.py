"""Questions about all the checkpoints of a training run."""
