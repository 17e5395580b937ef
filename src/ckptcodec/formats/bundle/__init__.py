"""Bundles: a table of entries in ``PREFIX.index``, and raw values in ``PREFIX.data-*``."""
