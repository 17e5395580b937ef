"""The network that a checkpoint's weights belong to, read from its graph or configuration."""
