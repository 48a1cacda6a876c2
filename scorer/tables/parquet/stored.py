from scorer.tables.parquet.footer import StoredParquet as StoredParquet  # TEMPORARY
