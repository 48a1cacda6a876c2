"""The texts that vocabularies are counted from, prepared once for all the candidates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, codes_of, to_arrow
from scorer.text.characters import current_characters
from scorer.text.columns import joined
from scorer.text.tokens import Tokens, split
from scorer.train.data.redaction import redacted
from scorer.train.data.rows import Rows

SAMPLE_BYTES = 36 * 2**20  # Counting in more text than this costs memory and changes little.


class WordCounts(NamedTuple):
    tokens: Tokens
    examples: Array  # The position of one token of each distinct word.
    counts: Array


@dataclass(frozen=True)
class Corpus:
    texts: pa.Array  # A sample of the texts, with their secrets taken out.
    repeats: float  # The mean number of rows that each of them stands for.

    @property
    def mean_bytes(self) -> float:
        return float(self.texts.nbytes / len(self.texts))

    @cached_property
    def word_counts(self) -> WordCounts:
        return count_words(split(self.texts, current_characters()))


class Corpora:
    """Some rows, with the corpus of any of their columns."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.columns = range(len(rows.texts))
        self._made: dict[tuple[tuple[int, ...], bool], Corpus] = {}

    def together(self, columns: Sequence[int]) -> Corpus:
        """Return every row's text, with these columns joined."""
        return self._corpus(tuple(columns), deduplicate=False)

    def separate(self, column: int) -> Corpus:
        """Return one column. Among several, a text that is in many rows is there only once."""
        deduplicate = len(self.columns) > 1 and not self.rows.is_category[column]
        return self._corpus((column,), deduplicate)

    def forget(self) -> None:
        """Free the memory of the corpora that have been made."""
        self._made.clear()
        pa.default_memory_pool().release_unused()

    def _corpus(self, columns: tuple[int, ...], deduplicate: bool) -> Corpus:
        if (columns, deduplicate) not in self._made:
            rows = self.rows
            if deduplicate:
                rows = rows.take(np.unique(codes_of(rows.texts[columns[0]]), return_index=True)[1])
            sample = rows.sample(len(rows), SAMPLE_BYTES)
            texts = redacted(joined([sample.texts[column] for column in columns]))
            self._made[columns, deduplicate] = Corpus(texts, len(self.rows) / len(rows))
        return self._made[columns, deduplicate]


def count_words(tokens: Tokens) -> WordCounts:
    words: Array = np.from_dlpack(to_arrow(tokens.keys).dictionary_encode().indices)
    counts = np.bincount(words)
    examples = np.empty(len(counts), np.int64)
    examples[words] = np.arange(len(words))
    # Sorting by key, not by first use, keeps a vocabulary from spelling out a training text.
    order = np.argsort(tokens.keys[examples])
    return WordCounts(tokens, examples[order], counts[order])
