"""Find the rows whose labels are likely to be wrong."""
