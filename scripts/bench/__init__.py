"""ckptcodec beside TensorFlow. The method is in docs/performance.md."""
