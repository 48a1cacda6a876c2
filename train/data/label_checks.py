# TEMPORARY
from scorer.labelled.label_checks import check_labels, check_tags

__all__ = ["check_labels", "check_tags"]
