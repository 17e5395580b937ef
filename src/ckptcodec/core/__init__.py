"""Types, regions, limits and threads: what every layer speaks of."""
