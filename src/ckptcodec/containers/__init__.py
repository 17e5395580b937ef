"""The sorted table and the record stream: keys and bytes, nothing about tensors."""
