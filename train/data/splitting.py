# TEMPORARY
from scorer.labelled.splitting import cross_validation_folds, deal_folds, split_rows

__all__ = ["cross_validation_folds", "deal_folds", "split_rows"]
