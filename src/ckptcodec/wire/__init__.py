"""Byte-level encodings: checksums, varints and slice keys."""
