"""Everything before the first step of training. Only a pretrained base needs PyTorch."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array
from scorer.compute.parallel import ordered_map
from scorer.text.inputs import Inputs, distinct
from scorer.text.tokenizer import Tokenizer
from scorer.text.words import WordEncoder
from scorer.train.data.dataset import Dataset, Rows, Sources, load_dataset
from scorer.train.data.vectors import embedding_table, read_vectors
from scorer.train.data.vocabulary import build_tokenizer
from scorer.train.networks.catalog import resolve
from scorer.train.recipes.recipe import Recipe

log = logging.getLogger(__name__)

LARGE_BYTES = 2**26  # Building two vocabularies at once from more text takes gigabytes.
REHEARSAL_TEXTS = ["Order 1234567 came late. See https://example.com", "It came early. Thanks!"]


class Examples(NamedTuple):
    inputs: Inputs
    classes: Array
    weights: Array  # How many rows each one counts as.


class Base(NamedTuple):
    """A pretrained model to fine-tune."""

    tokenizer: Tokenizer
    architecture: Mapping[str, Any]
    weights: Mapping[str, Any]


class Stage(NamedTuple):
    """Rows to train on, with the vocabulary made from them."""

    tokenizer: Tokenizer
    examples: Examples
    vectors: Sequence[Array] = ()  # A table of pretrained word vectors for each stream.
    base: Base | None = None


class Prepared(NamedTuple):
    data: Dataset
    recipe: Recipe
    first: Stage
    validation: Examples
    refit: Stage | None  # The training and validation rows together.


def prepare(sources: Sources, recipe: Recipe) -> Prepared:
    return encode_dataset(load_dataset(sources, recipe), recipe, sources.vectors)


def encode_dataset(data: Dataset, recipe: Recipe, vectors: Sequence[str]) -> Prepared:
    """Build the vocabularies, and turn every text into ids."""
    base = None
    if recipe.family.base:
        base, recipe = resolve(recipe.family.base)(data, recipe)

    def stage(rows: Rows) -> Stage:
        return _stage(rows, len(data.labels), recipe, base)

    refits = recipe.refit and len(data.everything) > len(data.training)
    row_sets = [data.training, data.everything] if refits else [data.training]
    is_large = sum(texts.nbytes for texts in data.everything.texts) > LARGE_BYTES
    stages = list(ordered_map(stage, row_sets, 1 if is_large else 2))
    if vectors:
        stages = _with_vectors(stages, vectors, recipe.seed)
        recipe = replace(recipe, embedding=stages[0].vectors[0].shape[1])
    validation = _validation(data, stages[0].tokenizer)
    return Prepared(data, recipe, stages[0], validation, stages[1] if refits else None)


def rehearse(data: Dataset, recipe: Recipe) -> None:
    """Encode two invented rows, which imports all that `encode_dataset` will need.

    NLTK, pandas and Numba import much of themselves on first use. SciPy, which they bring in,
    looks inside PyTorch if that is in `sys.modules`, and fails if it is only half imported. So a
    thread that works while another imports PyTorch must have no imports left to do.
    """
    texts = [pa.array(REHEARSAL_TEXTS)] * len(data.columns)
    _stage(Rows(texts, np.arange(2), np.ones(2, np.float32)), 2, recipe, None)


def _stage(rows: Rows, classes: int, recipe: Recipe, base: Base | None) -> Stage:
    tokenizer = base.tokenizer if base else build_tokenizer(rows.texts, classes, recipe)
    examples = Examples(Inputs(tokenizer, rows.texts), rows.classes, rows.weights)
    if len(rows.texts) == 2:
        examples = _evened(examples, rows)
    return Stage(tokenizer, examples, base=base)


def _validation(data: Dataset, tokenizer: Tokenizer) -> Examples:
    held = data.validation
    weights = held.weights
    if data.unused:
        # The split took more of some classes than of others, so weights restore their mix.
        counts = np.bincount(held.classes, minlength=len(data.labels))
        weights = weights * (np.bincount(data.everything.classes) / counts.clip(1))[held.classes]
    weights = (weights / weights.mean()).astype(np.float32)
    return Examples(Inputs(tokenizer, held.texts), held.classes, weights)


def _evened(pairs: Examples, rows: Rows) -> Examples:
    """Weigh down large topics, where every text is paired with every other in the same way.

    Such a topic has the square of its texts in rows. Each class keeps its total weight.
    """
    inputs, classes, weights = pairs
    evened = weights.astype(np.float64)
    for texts in (distinct(column).rows for column in rows.texts):
        text_and_class = texts * (classes.max() + 1) + classes
        _, places, uses = np.unique(text_and_class, return_inverse=True, return_counts=True)
        evened /= np.sqrt(uses[places])
    evened *= (np.bincount(classes, weights) / np.bincount(classes, evened))[classes]
    return Examples(inputs, classes, evened.astype(np.float32))


def _with_vectors(stages: list[Stage], names: Sequence[str], seed: int) -> list[Stage]:
    def encoders(stage: Stage) -> list[WordEncoder]:
        return [s.encoder for s in stage.tokenizer.streams if isinstance(s.encoder, WordEncoder)]

    files = read_vectors(names, [encoder for stage in stages for encoder in encoders(stage)])
    for at, stage in enumerate(stages):
        tables, counts = zip(
            *(embedding_table(files, e, seed) for e in encoders(stage)), strict=True
        )
        stages[at] = stage._replace(vectors=tables)
    found, words = sum(counts), sum(len(encoder.words) for encoder in encoders(stages[-1]))
    log.info(
        "Vectors cover %s of %s words (%.1f%%).", f"{found:,}", f"{words:,}", 100 * found / words
    )
    return stages
