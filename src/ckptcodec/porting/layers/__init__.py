"""Whole layers of two networks: which is which, and whether they compute the same."""
