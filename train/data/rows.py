# TEMPORARY
from scorer.labelled.splitting import Rows, Split

__all__ = ["Rows", "Split"]
