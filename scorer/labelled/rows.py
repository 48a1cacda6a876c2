# TEMPORARY
from scorer.labelled.reading import Labelled, label_folders, read_labelled

__all__ = ["Labelled", "label_folders", "read_labelled"]
