"""Training rows, their split, the vocabulary and word vectors."""
