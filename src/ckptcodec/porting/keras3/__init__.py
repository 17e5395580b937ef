"""Rebuilding a Keras model of any version in Keras 3."""
