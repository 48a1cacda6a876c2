from scorer.export.build import seal as seal  # TEMPORARY
