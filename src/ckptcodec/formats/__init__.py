"""The checkpoint formats, and finding and recognising their files."""
