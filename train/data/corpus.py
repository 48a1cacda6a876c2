# TEMPORARY
from scorer.train.data.vocabulary import Corpora, Corpus

__all__ = ["Corpora", "Corpus"]
