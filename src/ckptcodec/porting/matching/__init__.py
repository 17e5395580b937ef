"""Pairing the weights of two checkpoints, whatever they are called."""
