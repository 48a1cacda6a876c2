"""Open and load models, and score texts that are held in memory."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa

from scorer.compute.parallel import check_threads, ordered_map, usable_cores
from scorer.compute.progress import Advance, StageTimer
from scorer.errors import UsageError, naming_keywords
from scorer.model.decision import USUAL_DECISION, Decision
from scorer.model.engine import Engine
from scorer.model.file import ModelFile, Name, open_model
from scorer.model.inmemory import ColumnNames, text_columns, with_index_of
from scorer.model.scorers import OneModel, RunGraph, Scorer, Texts
from scorer.model.scores import Scores
from scorer.tables.reader import BATCH_BYTES
from scorer.text.tokens import SharedTokens

# A file is read in batches of about this many bytes times the ids in one call of the graph.
BYTES_PER_BATCH_ID = 512
BATCH_PROBABILITIES = 2**20  # A batch has at most this many, so they stay in the CPU's cache.
BATCHES_PER_THREAD = 2  # Rows in memory are scored all at once, unless they fill more batches.


class Model:
    """A model file, ready to score. It can be pickled, and shared between threads."""

    def __init__(
        self,
        source: ModelFile | OneModel | Scorer,
        device: str = "auto",
        threads: int | None = None,
    ) -> None:
        check_threads(threads)
        if isinstance(source, ModelFile):
            source = OneModel(source)
        self.scorer = source if isinstance(source, Scorer) else Scorer({"": source})
        self.settings = device, threads
        self.threads = threads or usable_cores()
        self._engines: dict[str, Engine] = {}
        for file in self.scorer.files:
            if file.sha256 not in self._engines:
                self._engines[file.sha256] = Engine(file, device, self.threads)
        self.device = ", ".join(dict.fromkeys(engine.device for engine in self._engines.values()))
        # Only `scorer.run` uses several models. Every other caller has just this first member.
        self.member = next(iter(self.scorer.members.values()))
        self.file, self.manifest = self.member.file, self.member.manifest
        self.engine = self._engines[self.file.sha256]
        most_labels = max(len(file.manifest.labels) for file in self.scorer.files)
        self.batch_rows = BATCH_PROBABILITIES // most_labels  # No batch has more rows.
        self._run_on_every_thread = self.runner(self.threads)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.scorer, *self.settings)

    def __repr__(self) -> str:
        return f"<scorer.Model {self.scorer.name} on {self.device}>"

    @property
    def batch_bytes(self) -> int:
        """The bytes to read at once. A slow model reads fewer, so a crash loses little work."""
        return self.scorer.batch_bytes(self._batch_bytes_of)

    def _batch_bytes_of(self, file: ModelFile) -> int:
        manifest = file.manifest
        if len(manifest.tokenizer.streams) > 1 and not manifest.tokenizer.embedded:
            return BATCH_BYTES  # The larger a batch of pairs is, the more of its texts repeat.
        ids_per_call = manifest.batch_ids * self._engines[file.sha256].scale
        return min(BATCH_BYTES, ids_per_call * BYTES_PER_BATCH_ID // manifest.ensemble)

    @property
    def labels(self) -> list[Any]:
        return list(self.member.task.facts()["labels"])

    @naming_keywords
    def score(self, data: Any, text: ColumnNames = None, **decision: Any) -> pa.Table:
        """Score a list of str, or pandas data or any Arrow stream, and return each row's results.

        `text` names a table's text column. The other keywords are `probabilities`, `thresholds`,
        `min_confidence`, `top` and `prefix`. For pandas data, `to_pandas()` gives back its index.
        """
        member, chosen = self.member, USUAL_DECISION
        if decision:
            [chosen] = member.decisions(Decision(**decision))
        columns = text_columns(data, text, self.manifest)
        if len(columns[0]) > BATCHES_PER_THREAD * self.threads * self.batch_rows:
            results = self._score_in_batches(columns, chosen)
        else:
            results = member.table(member.scores(self._run_on_every_thread, columns), chosen)
        return results if type(data) is list else with_index_of(data, results)

    def _score_in_batches(self, columns: Texts, decision: Decision) -> pa.Table:
        """Decide each batch at once, because all the probabilities could fill the memory."""

        def results_from(start: int) -> pa.Table:
            batch = [column.slice(start, self.batch_rows) for column in columns]
            return self.member.table(self.scores(batch), decision)

        starts = range(0, len(columns[0]), self.batch_rows)
        return pa.concat_tables(ordered_map(results_from, starts, self.threads)).combine_chunks()

    def scores(self, columns: Texts, threads: int = 1, advance: Advance | None = None) -> Scores:
        """Score Arrow string arrays, one for each of the model's columns."""
        return self.member.scores(self.runner(threads, advance), columns)

    def runner(
        self,
        threads: int,
        advance: Advance | None = None,
        timer: StageTimer | None = None,
        shared: SharedTokens | None = None,
    ) -> RunGraph:
        """Return a function that runs any of the loaded graphs. See `Engine.score`."""
        engines = self._engines

        def run(file: ModelFile, columns: Texts) -> Scores:
            return engines[file.sha256].score(columns, threads, advance, timer, shared)

        return run


ModelSource: TypeAlias = Model | Name
ModelSources: TypeAlias = ModelSource | Sequence[ModelSource] | Mapping[str, ModelSource]


def load(
    model: Name | None = None,
    device: str = "auto",
    threads: int | None = None,
    escalate: ModelSource | None = None,
    below: float | None = None,
) -> Model:
    """Load a model file. The default is $SCORE_MODEL, or else the built-in sentiment model.

    `escalate` names a second model, for the rows whose confidence is less than `below`.
    """
    return Model(open_one(model, escalate, below), device, threads)


def open_one(
    model: ModelSource | None, escalate: ModelSource | None = None, below: float | None = None
) -> OneModel:
    """Open a model or a cascade, and load no graph."""
    if isinstance(model, list | tuple | Mapping):
        raise UsageError("Only `scorer.run` takes several models; give one here.")
    first = model.member if isinstance(model, Model) else OneModel(open_model(model))
    if escalate == "":
        raise UsageError("The second model's name is empty; check --escalate.")
    return first.escalating(None if escalate is None else open_one(escalate), below)


def open_scorer(
    models: ModelSources | None, escalate: ModelSource | None = None, below: float | None = None
) -> Scorer:
    """Open one model, or several from a list or from a dict by their names, and load no graph."""
    if models is None:
        return Scorer({"": open_one(None, escalate, below)})
    named: list[tuple[str | None, ModelSource]]
    if isinstance(models, Mapping):
        named = list(models.items())
    elif isinstance(models, Model | str | os.PathLike):
        named = [_split_name(models)]
    else:
        named = [_split_name(model) for model in models]
    if not named:
        raise UsageError("The list of models is empty; give -m at least one.")
    if len(named) == 1 and named[0][0] is None:
        return Scorer({"": open_one(named[0][1], escalate, below)})
    if len(named) > 1 and (escalate is not None or below is not None):
        raise UsageError("--escalate and --below go with one model; run the cascade on its own.")
    members: dict[str, OneModel] = {}
    for given_name, model in named:
        member = open_one(model, escalate, below)
        name = Path(member.name).stem if given_name is None else given_name
        if not (name and isinstance(name, str)):
            raise UsageError(f"{name!r} cannot name the model {member.name}; give it a word.")
        # SQL engines take two columns for one if their names differ only in case.
        if name.casefold() in map(str.casefold, members):
            raise UsageError(f"Two models are called {name!r}; give -m one of them as NAME=FILE.")
        members[name] = member
    return Scorer(members)


def _split_name(model: ModelSource) -> tuple[str | None, ModelSource]:
    """Read `NAME=FILE`. An existing file's name is not split, as with `dt=1/model.onnx`."""
    if not isinstance(model, str) or Path(model).is_file():
        return None, model
    name, equals, path = model.partition("=")
    if not equals or "/" in name:
        return None, model
    return name, path
