"""Jobs done on whole checkpoints, in any format."""
