"""Measuring what is done: the hooks in the codec, and the profiles that they report to."""
