"""Everything before the first step of training. Only a transformer's needs PyTorch."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np

from scorer.compute.arrays import Array
from scorer.compute.parallel import ordered_map
from scorer.errors import UsageError
from scorer.text.inputs import Inputs, distinct
from scorer.text.tokenizer import Tokenizer
from scorer.text.words import WordEncoder
from scorer.train.data.dataset import Dataset, Rows, Sources, load_dataset
from scorer.train.data.vectors import embedding_table, read_vectors
from scorer.train.data.vocabulary import build_tokenizer
from scorer.train.recipes.recipe import RATE_BY_WIDTH, Recipe

log = logging.getLogger(__name__)

LARGE_BYTES = 2**26  # of text; building two such vocabularies at once takes gigabytes


class Examples(NamedTuple):
    inputs: Inputs
    classes: Array
    weights: Array  # how many rows each counts as


class Stage(NamedTuple):
    """Rows to train on, with the vocabulary made from them."""

    tokenizer: Tokenizer
    examples: Examples
    vectors: Sequence[Array] = ()  # a table for each stream
    architecture: Mapping[str, Any] = {}  # of a pretrained transformer
    weights: Mapping[str, Any] = {}


class Prepared(NamedTuple):
    data: Dataset
    recipe: Recipe
    first: Stage
    validation: Examples
    refit: Stage | None  # the training and validation rows together


def prepare(sources: Sources, recipe: Recipe) -> Prepared:
    if sources.vectors and recipe.model in ("linear", "transformer"):
        raise UsageError(
            f"A {recipe.model} model has no use for --vectors; choose another --recipe."
        )
    data = load_dataset(sources, recipe)
    fixed, pretrained = None, dict[str, Any]()
    if recipe.model == "transformer":
        recipe, fixed, pretrained = _from_base(data, recipe)

    def stage(rows: Rows) -> Stage:
        tokenizer = fixed or build_tokenizer(rows.texts, len(data.labels), recipe)
        examples = Examples(Inputs(tokenizer, rows.texts), rows.classes, rows.weights)
        return Stage(
            tokenizer, _evened(examples, rows) if len(rows.texts) == 2 else examples, **pretrained
        )

    refits = recipe.refit and len(data.everything) > len(data.training)
    threads = 1 if sum(texts.nbytes for texts in data.everything.texts) > LARGE_BYTES else 2
    stages = list(ordered_map(stage, [data.training, data.everything][: 1 + refits], threads))
    if sources.vectors:
        stages = _with_vectors(stages, sources.vectors, recipe.seed)
        recipe = replace(recipe, embedding=stages[0].vectors[0].shape[1])

    held = data.validation
    weights = held.weights
    if data.unused:  # the split took more of some classes than of others, so restore their mix
        counts = np.bincount(held.classes, minlength=len(data.labels))
        weights = weights * (np.bincount(data.everything.classes) / counts.clip(1))[held.classes]
    inputs = Inputs(stages[0].tokenizer, held.texts)
    validation = Examples(inputs, held.classes, (weights / weights.mean()).astype(np.float32))
    return Prepared(data, recipe, stages[0], validation, stages[1] if refits else None)


def _from_base(data: Dataset, recipe: Recipe) -> tuple[Recipe, Tokenizer, dict[str, Any]]:
    """Return the recipe to record, the base's tokenizer, and its part of a `Stage`."""
    from scorer.train.networks.pretrained import Pretrained

    base, lengths = Pretrained(recipe.base), recipe.max_length
    base.check_size(len(data.labels), recipe.ensemble)
    limit = lengths if isinstance(lengths, int) else sum(lengths)
    _, tokenizer = base.load_tokenizer(len(data.columns), limit)
    weights = {k: v for k, v in base.load_model()[1].items() if not k.startswith("output.")}
    pretrained = {"architecture": asdict(base.architecture), "weights": weights}
    rate = recipe.learning_rate or RATE_BY_WIDTH / base.architecture.width
    return replace(recipe, base=base.public_name, learning_rate=rate), tokenizer, pretrained


def _evened(pairs: Examples, rows: Rows) -> Examples:
    """Weigh down large topics, where every text is paired with every other in the same way.

    Such a topic has the square of its texts in rows. Each class keeps its total weight.
    """
    inputs, classes, weights = pairs
    evened = weights.astype(np.float64)
    for texts in (distinct(column).rows for column in rows.texts):
        _, places, uses = np.unique(texts * (classes.max() + 1) + classes, False, True, True)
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
