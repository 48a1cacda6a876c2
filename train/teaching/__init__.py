"""Let a slower model label plain text, and train a student on it. See docs/better-models.md."""
