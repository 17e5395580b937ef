"""Rules, which say how one model's tensors become another's. docs/rules.md has the format."""
