"""`score run`: plan the files, score each so that it can resume, and report."""
