"""Everything before the first step of training. Only a pretrained base needs PyTorch."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from threading import Event
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, codes_of
from scorer.text.inputs import Inputs
from scorer.text.ngrams import NgramEncoder
from scorer.text.tokenizer import Tokenizer
from scorer.text.words import WordEncoder
from scorer.train.data.corpus import Corpora
from scorer.train.data.dataset import Dataset
from scorer.train.data.lexicon import Lexicon
from scorer.train.data.rows import Rows, Split
from scorer.train.data.vectors import embedding_table, read_vectors
from scorer.train.data.vocabulary import build_tokenizer, most_ids
from scorer.train.networks.catalog import resolve
from scorer.train.recipes.candidates import Candidate
from scorer.train.recipes.recipe import Recipe, make_recipe

log = logging.getLogger(__name__)

# Candidates are compared on a sample of this size, on each side of the split.
SEARCH_ROWS, SEARCH_BYTES = 50_000, 2**25
REHEARSAL_TEXTS = ["Order 1234567 came late. See https://example.com", "It came early. Thanks!"]


class Examples(NamedTuple):
    inputs: Inputs
    targets: Array
    weights: Array  # How many rows each one counts as.
    is_category: Sequence[bool] = ()  # See `Rows`.


class Base(NamedTuple):
    """A pretrained model: weights to fine-tune, or the `Embedder` of a frozen encoder."""

    tokenizer: Tokenizer
    architecture: Mapping[str, Any]
    weights: Mapping[str, Any]
    embedder: Any = None


class Stage(NamedTuple):
    """Rows to train on, with the vocabulary made from them and any rows to validate on."""

    recipe: Recipe  # This has the settings that word vectors or a base decide.
    tokenizer: Tokenizer
    examples: Examples
    validation: Examples | None = None
    vectors: Sequence[Array] = ()  # A table of pretrained word vectors for the first streams.
    base: Base | None = None


class Preparation:
    """Makes the stages of one training run, each when it is asked for."""

    def __init__(
        self,
        data: Dataset,
        settings: Mapping[str, Any],
        vectors: Sequence[str] = (),
        lexicon: Lexicon | None = None,
    ) -> None:
        """`vectors` names files for a neural model, and a `lexicon` is for a linear one."""
        self.data, self._vectors, self._lexicon = data, vectors, lexicon
        settings = {**settings, **data.task.fixed_settings, "task": data.task.name}
        recipe, self.base = make_recipe(settings), None
        if recipe.family.base:
            self.base, decided = resolve(recipe.family.base)(data, recipe)
            settings |= {k: v for k, v in vars(decided).items() if v != getattr(recipe, k)}
            recipe = decided
        self.candidates = [Candidate("", recipe)]
        if recipe.family.candidates:
            self.candidates = resolve(recipe.family.candidates)(settings, data)
        # Whether the search also looks for `l2`. A candidate with a parent takes over the parent's.
        self.tunes_l2 = "l2" in data.task.candidate_settings and "l2" not in settings
        splits = data.splits
        if len(self.candidates) > 1:
            splits = [
                Split(*(s.sample(SEARCH_ROWS, SEARCH_BYTES) for s in both)) for both in splits
            ]
        self.searches_a_sample = len(splits[0].training) < len(data.splits[0].training)
        self._searched = _with_corpora(splits)
        self._ready: dict[str, list[Stage]] = {}

    @property
    def order_of_trial(self) -> list[Candidate]:
        """The candidates that are always tried come before those that depend on them."""
        return sorted(self.candidates, key=lambda candidate: candidate.parent is not None)

    @contextmanager
    def working_ahead(self) -> Iterator[None]:
        """Make the candidates' stages on another thread, for as long as this block runs."""
        self._rehearse()
        stop = Event()
        with ThreadPoolExecutor(1) as background:
            working = background.submit(self._work_ahead, stop)
            try:
                yield
            finally:
                stop.set()
            working.result()

    def _rehearse(self) -> None:
        """Encode two invented rows, which imports all that `_work_ahead` will need.

        NLTK, pandas and Numba import much of themselves on first use. SciPy, which they bring in,
        looks inside PyTorch if that is in `sys.modules`, and fails if it is only half imported. So
        a thread that works while another imports PyTorch must have no imports left to do.
        """
        texts = [pa.array(REHEARSAL_TEXTS)] * len(self.data.columns)
        corpora = Corpora(Rows.of(texts, np.arange(2), np.ones(2, np.float32)))
        for candidate in self.candidates:
            self._stage(candidate.recipe, corpora, None)

    def _work_ahead(self, stop: Event) -> None:
        """With large data the memory matters more, so the costly candidates are left for later."""
        for candidate in self.order_of_trial:
            if not (stop.is_set() or (self.searches_a_sample and candidate.parent)):
                self._ready[candidate.name] = self._stages(candidate.recipe, self._searched)

    def trial_stages(self, candidate: Candidate) -> list[Stage]:
        """Return a stage for each split on which the candidates are compared."""
        ready = self._ready.pop(candidate.name, None)
        return ready or self._stages(candidate.recipe, self._searched)

    def end_search(self) -> None:
        """Free the memory of the search."""
        self._ready, self._searched = {}, []

    def whole_stages(self, recipe: Recipe) -> list[Stage]:
        """Return a stage for each split, with all of its rows."""
        return self._stages(recipe, _with_corpora(self.data.splits))

    def final_stage(self, recipe: Recipe) -> Stage:
        """Return the stage of the training and validation rows together."""
        return self._stages(recipe, [(Corpora(self.data.everything), None)])[0]

    def _stages(self, recipe: Recipe, splits: Sequence[tuple[Corpora, Rows | None]]) -> list[Stage]:
        stages = [self._stage(recipe, corpora, validation) for corpora, validation in splits]
        return _with_vectors(stages, self._vectors) if self._vectors else stages

    def _stage(self, recipe: Recipe, corpora: Corpora, held: Rows | None) -> Stage:
        rows, base = corpora.rows, self.base
        if base and not recipe.family.streams:
            tokenizer = base.tokenizer
        else:
            tokenizer = build_tokenizer(corpora, len(self.data.labels), recipe)
            tokenizer = replace(tokenizer, embedded=base.tokenizer.embedded if base else None)
        tokenizer, vectors = self._with_lexicon(tokenizer, recipe)
        if not any(corpora is searched for searched, _ in self._searched):
            corpora.forget()
        weights = rows.weights
        if len(rows.texts) > 1 and (tokenizer.separate_columns or tokenizer.joiner):
            weights = _evened(rows, self.data.task.strata(rows.targets))
        examples = Examples(Inputs(tokenizer, rows.texts), rows.targets, weights, rows.is_category)
        if held is None:
            return Stage(recipe, tokenizer, examples, None, vectors, base)
        weights = (held.weights / held.weights.mean()).astype(np.float32)
        validation = Examples(Inputs(tokenizer, held.texts), held.targets, weights)
        return Stage(recipe, tokenizer, examples, validation, vectors, base)

    def _with_lexicon(self, tokenizer: Tokenizer, recipe: Recipe) -> tuple[Tokenizer, list[Array]]:
        """Extend the stream that reads the whole row, and return the vectors of its words."""
        if self._lexicon is None or tokenizer.separate_columns:
            return tokenizer, []
        first, *others = tokenizer.streams
        assert isinstance(first.encoder, NgramEncoder)
        encoder = self._lexicon.extended(first.encoder, most_ids(recipe, len(self.data.labels)))
        streams = [replace(first, encoder=encoder), *others]
        return replace(tokenizer, streams=streams), [self._lexicon.table(encoder)]


def _with_corpora(splits: Sequence[Split]) -> list[tuple[Corpora, Rows]]:
    return [(Corpora(training), validation) for training, validation in splits]


def _evened(rows: Rows, strata: Array) -> Array:
    """Give less weight to rows whose texts are repeated within a stratum.

    In pair data, every headline of a topic may be paired with every article, so a large topic has
    very many rows that teach the same thing. Each stratum keeps its total weight.
    """
    evened = rows.weights.astype(np.float64)
    for column, is_category in zip(rows.texts, rows.is_category, strict=True):
        if not is_category:
            text_and_stratum = codes_of(column) * (strata.max() + 1) + strata
            _, places, uses = np.unique(text_and_stratum, return_inverse=True, return_counts=True)
            evened /= np.sqrt(uses[places])
    evened *= np.bincount(strata, rows.weights)[strata] / np.bincount(strata, evened)[strata]
    return evened.astype(np.float32)


def _with_vectors(stages: list[Stage], names: Sequence[str]) -> list[Stage]:
    def encoders(stage: Stage) -> list[WordEncoder]:
        return [s.encoder for s in stage.tokenizer.streams if isinstance(s.encoder, WordEncoder)]

    files = read_vectors(names, [encoder for stage in stages for encoder in encoders(stage)])
    for at, stage in enumerate(stages):
        tables, counts = zip(
            *(embedding_table(files, e, stage.recipe.seed) for e in encoders(stage)), strict=True
        )
        recipe = replace(stage.recipe, embedding=tables[0].shape[1])
        stages[at] = stage._replace(recipe=recipe, vectors=tables)
    found, words = sum(counts), sum(len(encoder.words) for encoder in encoders(stages[-1]))
    log.info(
        "Vectors cover %s of %s words (%.1f%%).", f"{found:,}", f"{words:,}", 100 * found / words
    )
    return stages
