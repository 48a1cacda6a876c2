"""Texts with their labels, from files or from memory, for training and evaluation."""
