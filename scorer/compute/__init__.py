"""Arrays, compiled kernels and threads, which know nothing of text or models."""
