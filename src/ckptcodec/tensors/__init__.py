"""Tensors whose values are read when they are wanted: stored, in memory or derived."""
