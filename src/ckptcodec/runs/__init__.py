"""The checkpoints of a training run: their order, their history, and which of them to keep."""
