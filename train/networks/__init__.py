"""The PyTorch networks and their blocks."""
