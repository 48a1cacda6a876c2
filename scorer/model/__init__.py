"""Model files, and scoring text with them."""
