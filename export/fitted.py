from scorer.export.destination import FittedModel as FittedModel  # TEMPORARY
