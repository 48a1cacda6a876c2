"""Local and S3 places, and publishing a file whole or not at all."""
