"""Reading and writing JSON Lines."""
