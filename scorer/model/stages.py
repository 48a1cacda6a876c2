from scorer.compute.progress import STAGES as STAGES  # TEMPORARY
