"""Arithmetic on tensors: summaries, distances, histograms and means."""
