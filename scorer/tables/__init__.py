"""Reading and writing Parquet, CSV and JSON Lines."""
