"""Opening, loading and saving checkpoints, on threads or on an executor."""
