"""`score bench`: how fast a model is here, and whether that has changed."""
