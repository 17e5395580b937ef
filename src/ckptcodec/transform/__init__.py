"""Filters, strips, averages, renames and rules: each adds to one plan, which is applied once."""
