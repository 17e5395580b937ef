"""Compiling a forward pass to the source of a PyTorch module. Nothing here imports PyTorch."""
