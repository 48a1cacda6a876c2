"""Everything before the first step of training: the recipes to try, and the rows as ids."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from scorer.compute.arrays import Array, codes_of
from scorer.labelled.splitting import Rows, Split
from scorer.text.inputs import Inputs
from scorer.text.ngrams import NgramEncoder
from scorer.text.tokenizer import Tokenizer
from scorer.text.words import WordEncoder
from scorer.train.data.dataset import Dataset
from scorer.train.data.lexicon import Lexicon
from scorer.train.data.vectors import embedding_table, log_coverage, read_vectors
from scorer.train.data.vocabulary import SAMPLE_BYTES, Corpora, build_tokenizer, most_ids
from scorer.train.recipes.candidates import Candidate, list_candidates
from scorer.train.recipes.recipe import Recipe, make_recipe

SAMPLE_ROWS = 200_000  # With more rows, SDCA takes its scales from a sample, and reads in blocks.
BLOCK_ROWS, BLOCK_BYTES = 2**16, 2**22


class Examples(NamedTuple):
    inputs: Inputs
    targets: Array
    weights: Array  # How many rows each one counts as.
    is_category: Sequence[bool] = ()  # See `Rows`.
    # If there are too many rows to hold as ids, the fields above are a sample. This then has all
    # the rows, and the tokenizer with which `blocks` encodes them.
    whole: tuple[Tokenizer, Rows] | None = None

    @property
    def all_targets(self) -> Array:
        return self.whole[1].targets if self.whole else self.targets

    def blocks(self, random: np.random.Generator) -> Iterator[tuple[Array, "Examples"]]:
        """Deal all the rows into random blocks, and yield each with the numbers of its rows."""
        if not self.whole:
            yield np.arange(len(self.targets)), self
            return
        tokenizer, rows = self.whole
        count = math.ceil(max(len(rows) / BLOCK_ROWS, rows.nbytes / BLOCK_BYTES))
        for positions in np.array_split(random.permutation(len(rows)), min(count, len(rows))):
            positions.sort()  # The texts are then read in the order in which they lie in memory.
            block = rows.take(positions)
            # Given encoded columns, `Inputs` would measure their whole dictionaries each time.
            inputs = Inputs(tokenizer, block.plain_texts())
            yield positions, Examples(inputs, block.targets, block.weights)


class Base(NamedTuple):
    """A pretrained model: weights to fine-tune, or the `Embedder` of a frozen encoder."""

    tokenizer: Tokenizer
    architecture: Mapping[str, Any]
    weights: Mapping[str, Any]
    embedder: Any = None


@dataclass(frozen=True)
class TrainingPlan:
    """The rows, the recipes to choose among, and what is pretrained."""

    data: Dataset
    candidates: list[Candidate]  # From the fastest to the slowest.
    base: Base | None
    vector_files: Sequence[str]  # Word vectors for a neural model.
    lexicon: Lexicon | None  # Word vectors for a linear student.


class PreparedSplit(NamedTuple):
    """Rows to train on, with the vocabulary made from them and any rows to validate on."""

    recipe: Recipe  # This includes the settings that word vectors or a base decide.
    tokenizer: Tokenizer
    examples: Examples
    validation: Examples | None = None
    vectors: Sequence[Array] = ()  # A table of pretrained word vectors for the first streams.
    base: Base | None = None


def plan_training(
    data: Dataset,
    settings: Mapping[str, Any],
    vector_files: Sequence[str] = (),
    lexicon: Lexicon | None = None,
) -> TrainingPlan:
    """Load any pretrained base, and list the candidate recipes for these rows and settings."""
    settings = {**settings, **data.task.fixed_settings, "task": data.task.name}
    recipe, base = make_recipe(settings), None
    if recipe.family.is_pretrained:
        base, completed = _load_base(data, recipe)
        for name, value in vars(completed).items():
            if value != getattr(recipe, name):
                settings[name] = value
        recipe = completed
    candidates = [Candidate("", recipe)]
    if recipe.family.has_ngrams:
        candidates = list_candidates(settings, data, has_word_vectors=lexicon is not None)
    return TrainingPlan(data, candidates, base, vector_files, lexicon)


def _load_base(data: Dataset, recipe: Recipe) -> tuple[Base, Recipe]:
    """Return the base, and the recipe with the settings that the base decides."""
    # These modules need `transformers`, which is an optional extra.
    from scorer.train.networks.pretrained import load_base
    from scorer.train.networks.sentence_base import load_sentence_base

    load = load_sentence_base if recipe.model == "encoder" else load_base
    return load(data, recipe)


def prepare_splits(
    plan: TrainingPlan,
    recipe: Recipe,
    splits: Sequence[Split],
    corpora: Sequence[Corpora] = (),
) -> list[PreparedSplit]:
    """Count a vocabulary on each split's training rows, and encode both of its sides with it.

    A caller that tries several recipes passes the splits' `corpora`, so that they are made once.
    """
    prepared = []
    for number, (training, validation) in enumerate(splits):
        tokenizer = _tokenizer(plan, recipe, corpora[number] if corpora else training)
        prepared.append(encode_split(plan, recipe, tokenizer, training, validation))
    return _with_word_vectors(prepared, plan.vector_files)


def prepare_all_rows(
    plan: TrainingPlan, recipe: Recipe, tokenizer: Tokenizer | None = None
) -> PreparedSplit:
    """Prepare the training and validation rows together, for the final fit."""
    rows = plan.data.everything
    prepared = encode_split(plan, recipe, tokenizer or _tokenizer(plan, recipe, rows), rows, None)
    return _with_word_vectors([prepared], plan.vector_files)[0]


def _tokenizer(plan: TrainingPlan, recipe: Recipe, rows: Rows | Corpora) -> Tokenizer:
    base = plan.base
    if base and not recipe.family.has_vocabulary:
        return base.tokenizer
    corpora = Corpora(rows, len(plan.data.labels)) if isinstance(rows, Rows) else rows
    tokenizer = build_tokenizer(corpora, len(plan.data.labels), recipe)
    if corpora is not rows:
        corpora.forget()
    return replace(tokenizer, embedded=base.tokenizer.embedded if base else None)


def encode_split(
    plan: TrainingPlan, recipe: Recipe, tokenizer: Tokenizer, rows: Rows, held_out: Rows | None
) -> PreparedSplit:
    vectors: list[Array] = []
    if plan.lexicon and not tokenizer.separate_columns:
        size = most_ids(recipe, len(plan.data.labels))
        tokenizer, vectors = _with_lexicon(tokenizer, plan.lexicon, size)

    whole = None
    if (
        recipe.optimizer == "sdca"
        and (sample := rows.sample(SAMPLE_ROWS, SAMPLE_BYTES)) is not rows
    ):
        whole, rows = (tokenizer, rows), sample

    weights = rows.weights
    if len(rows.texts) > 1 and (tokenizer.separate_columns or tokenizer.joiner):
        weights = _discount_repeated_texts(rows, plan.data.task.strata(rows.targets))
    inputs = Inputs(tokenizer, rows.texts)
    examples = Examples(inputs, rows.targets, weights, rows.is_category, whole)

    validation = None
    if held_out is not None:
        weights = (held_out.weights / held_out.weights.mean()).astype(np.float32)
        validation = Examples(Inputs(tokenizer, held_out.texts), held_out.targets, weights)
    return PreparedSplit(recipe, tokenizer, examples, validation, vectors, plan.base)


def _with_lexicon(
    tokenizer: Tokenizer, lexicon: Lexicon, size: int
) -> tuple[Tokenizer, list[Array]]:
    """Extend the stream that reads the whole row, and return the vectors of its words."""
    first, *others = tokenizer.streams
    assert isinstance(first.encoder, NgramEncoder)
    encoder = lexicon.extended(first.encoder, size)
    streams = [replace(first, encoder=encoder), *others]
    return replace(tokenizer, streams=streams), [lexicon.table(encoder)]


def _discount_repeated_texts(rows: Rows, strata: Array) -> Array:
    """Return the rows' weights, lowered where a text is repeated within a stratum.

    In pair data, every headline of a topic may be paired with every article, so a large topic has
    very many rows that teach the same thing. Each stratum keeps its total weight.
    """
    weights = rows.weights.astype(np.float64)
    for column, is_category in zip(rows.texts, rows.is_category, strict=True):
        if not is_category:
            text_and_stratum = codes_of(column) * (strata.max() + 1) + strata
            _, groups, sizes = np.unique(text_and_stratum, return_inverse=True, return_counts=True)
            weights /= np.sqrt(sizes[groups])
    weights *= np.bincount(strata, rows.weights)[strata] / np.bincount(strata, weights)[strata]
    return weights.astype(np.float32)


def _with_word_vectors(splits: list[PreparedSplit], names: Sequence[str]) -> list[PreparedSplit]:
    """Give each split an embedding table for each of its vocabularies. The files are read once."""
    if not names:
        return splits
    files = read_vectors(names, [encoder for split in splits for encoder in _word_encoders(split)])
    completed = []
    for split in splits:
        tables, covered, words = [], 0, 0
        for encoder in _word_encoders(split):
            table, found = embedding_table(files, encoder, split.recipe.seed)
            tables.append(table)
            covered += found
            words += len(encoder.words)
        recipe = replace(split.recipe, embedding=tables[0].shape[1])
        completed.append(split._replace(recipe=recipe, vectors=tables))
    log_coverage(covered, words)
    return completed


def _word_encoders(split: PreparedSplit) -> list[WordEncoder]:
    encoders = [stream.encoder for stream in split.tokenizer.streams]
    return [encoder for encoder in encoders if isinstance(encoder, WordEncoder)]
