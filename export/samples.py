"""The texts that a model is traced with and checked on. Only invented ones go into its file."""

import random

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import to_arrow
from scorer.model.manifest import Manifest

PROBES = [
    "It wasn\u2019t bad: the CAF\u00c9 staff were kind, and we\u00a0would go again!",
    "\u623f\u95f4\u5f88\u5e72\u51c0\uff0c\u30b5\u30fc\u30d3\u30b9\u3082\u826f\u3044 \U0001f44d",
    "\u041e\u0447\u0435\u043d\u044c \u043f\u043b\u043e\u0445\u043e, Stra\u00dfe 42",
    "zqxjk",
]
PROBE_LENGTHS = [3, 12]
CHECK_LENGTHS = [1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144, 377, 987, 2584]
SAMPLE_ROWS = 1000


def invented(manifest: Manifest, lengths: list[int], width: int) -> list[list[str]]:
    """For each column, return the fixed probes and then random known words in the given numbers."""
    chance = random.Random(0)
    words = manifest.tokenizer.streams[0].encoder.words[:2000] or ["a"]
    columns = []
    for turn in range(width):
        texts = PROBES + [" ".join(chance.choices(words, k=length)) for length in lengths]
        columns.append(texts[turn:] + texts[:turn])
    return columns


def chosen_rows(columns: list[pa.Array]) -> list[pa.Array]:
    rows = to_arrow(np.random.default_rng(0).permutation(len(columns[0]))[:SAMPLE_ROWS])
    return [column.take(rows) for column in columns]
