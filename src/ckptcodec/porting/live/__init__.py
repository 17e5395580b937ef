"""Filling a model that is in memory. Its framework is never imported here."""
