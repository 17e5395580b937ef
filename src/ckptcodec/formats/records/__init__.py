"""The records of a v3 file, a stream or a bundle's index, as they are stored."""
