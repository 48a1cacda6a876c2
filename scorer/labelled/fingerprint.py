"""Recognize a model's training rows in bulk, without being able to recognize any one of them.

The fingerprint is a count sketch of which only the signs are kept. Each distinct text has a cell
and a vote of +1 or -1, both from its hash, and a cell stores the majority's bit. A text that was
not there agrees with its cell half of the time, so an agreement confirms nothing. Training texts
agree more often than that, which shows over some dozens of them.

By calculation, that takes about 30 texts for a model trained on 15,000, and 1,000 for one trained
on a million. It takes more if they are mixed with new texts, so a small leak goes unnoticed.
"""

import hashlib
import math
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, to_arrow
from scorer.labelled.copies import mix_bits, sum_by_text
from scorer.model.file import ModelFile, invalid_model
from scorer.text.characters import Characters
from scorer.text.columns import SLICE_BYTES, joined_slices
from scorer.text.markup import apply_markup_setting
from scorer.text.tokenizer import Tokenizer
from scorer.text.tokens import split

MAX_BYTES = 4096
SAMPLE_ROWS, SAMPLE_BYTES = 50_000, 2**23  # An evaluation looks up no more than this.
STANDARD_ERRORS = 4  # Fresh rows reach this by chance about once in 30,000 evaluations.


class Fingerprint(msgspec.Struct):
    signs: Annotated[bytes, msgspec.Meta(min_length=1)]
    # The share of the training texts that agree with their cells, minus the share that disagree.
    agreement: Annotated[float, msgspec.Meta(ge=0, le=1)]


def row_hashes(columns: Sequence[pa.Array], characters: Characters) -> Array:
    """Hash each row's words, so that case, spacing and line ends make no difference.

    Model files store bits of these hashes, so the formula must not change.
    """
    sums = []
    for texts in joined_slices(columns, SLICE_BYTES):
        tokens = split(texts, characters)
        sums.append(sum_by_text(tokens.keys, tokens.offsets))
    return mix_bits(np.concatenate(sums))


def fingerprint(columns: Sequence[pa.Array], tokenizer: Tokenizer) -> dict[str, Any]:
    """Return what a manifest stores of its training texts."""
    hashes = _distinct_hashes(columns, tokenizer)
    size = 8 * min(MAX_BYTES, len(hashes))
    cells, votes = _cells_and_votes(hashes, size)
    totals = np.bincount(cells, votes, size)
    # An empty cell gets a random sign, to look like any other. Its seed depends on every text.
    coins = np.frombuffer(hashlib.shake_128(hashes.tobytes()).digest(size), np.uint8) & 1
    signs = np.where(totals == 0, coins, totals > 0)
    agreement = float(abs(totals).sum() / len(hashes))
    stored = Fingerprint(np.packbits(signs).tobytes(), round(agreement, 4))
    return dict(msgspec.to_builtins(stored))


def training_overlap(file: ModelFile, columns: Sequence[pa.Array]) -> float | None:
    """Estimate the share of the distinct texts that are in the model's training data.

    It is 0 unless it is beyond chance, and None if the model has no fingerprint.
    """
    manifest = file.manifest
    if "fingerprint" not in manifest.training:
        return None
    try:
        stored = msgspec.convert(manifest.training["fingerprint"], Fingerprint)
    except msgspec.ValidationError as error:
        raise invalid_model(file.name, "training.fingerprint is malformed") from error
    hashes = _distinct_hashes(_sample(columns), manifest.tokenizer)
    signs = np.where(np.unpackbits(np.frombuffer(stored.signs, np.uint8)), 1, -1)
    cells, votes = _cells_and_votes(hashes, len(signs))
    excess = int(votes @ signs[cells])
    if excess < STANDARD_ERRORS * math.sqrt(len(hashes)):
        return 0.0
    return excess / max(excess, stored.agreement * len(hashes))


def _distinct_hashes(columns: Sequence[pa.Array], tokenizer: Tokenizer) -> Array:
    columns = apply_markup_setting(columns, tokenizer.markup)
    hashes = np.sort(row_hashes(columns, tokenizer.streams[0].encoder.characters))
    distinct: Array = hashes[np.r_[True, hashes[1:] != hashes[:-1]]]
    return distinct


def _cells_and_votes(hashes: Array, size: int) -> tuple[Array, Array]:
    return ((hashes >> 1) % size).astype(np.int64), np.where(hashes & 1, 1, -1)


def _sample(columns: Sequence[pa.Array]) -> Sequence[pa.Array]:
    rows, size = len(columns[0]), sum(column.nbytes for column in columns)
    count = min(SAMPLE_ROWS, max(1, rows * SAMPLE_BYTES // max(1, size)))
    if count >= rows:
        return columns
    chosen = np.sort(np.random.default_rng(0).choice(rows, count, replace=False))
    return [column.take(to_arrow(chosen)) for column in columns]
