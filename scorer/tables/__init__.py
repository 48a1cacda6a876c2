"""Finding, reading and writing tables: Parquet, CSV, JSON, plain text and Excel."""
