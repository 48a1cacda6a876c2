"""A loaded model: text in, probabilities out."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from scorer.compute.arrays import Array, to_arrow
from scorer.compute.parallel import ordered_map, usable_cores
from scorer.compute.slicing import ROW_BYTES
from scorer.errors import UsageError
from scorer.model.decision import Decision, Scores
from scorer.model.engine import Engine
from scorer.model.file import ModelFile, Name, open_model
from scorer.model.inmemory import text_columns, with_index_of
from scorer.tables.reader import BATCH_BYTES
from scorer.text.inputs import divide

PART_BYTES, MIN_PART_BYTES = 2**22, 2**19  # of text, for one thread at a time
BYTES_PER_BATCH_ID = 512
USUAL_DECISION = Decision()


class Model:
    """A model file, ready to score. It can be pickled, and shared between threads."""

    engine_type = Engine

    def __init__(self, file: ModelFile, device: str = "auto", threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise UsageError(f"--threads must be 1 or more, not {threads}.")
        self.file, self.manifest = file, file.manifest
        self.settings = device, threads
        self.threads = threads or usable_cores()
        self.engine = self.engine_type(file, device, self.threads)
        self.device = self.engine.device
        self.second = type(self)(file.escalation.file, device, threads) if file.escalation else None
        if self.second and self.second.device != self.device:
            self.device += f", {self.second.device}"

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.file, *self.settings)

    def __repr__(self) -> str:
        return f"<scorer.Model {self.file.name} on {self.device}>"

    @property
    def batch_bytes(self) -> int:
        """How much of a file to take at once. A heavy model takes less, so a crash loses little."""
        manifest, most = self.manifest, BATCH_BYTES
        if self.second:
            most = min(most, 4 * self.second.batch_bytes)
        if len(manifest.tokenizer.streams) > 1:  # more of a large batch is repeats
            return most
        share = manifest.batch_ids * self.engine.scale * BYTES_PER_BATCH_ID
        return min(most, share // int(manifest.recipe["ensemble"]))

    @property
    def labels(self) -> list[Any]:
        return list(self.manifest.labels.values)

    def score(self, data: Any, text: str | Sequence[str] = (), **decision: Any) -> pa.Table:
        """Score a list of str, or pandas or Arrow data, and return a row of results for each row.

        `text` names a table's text column. The other keywords are `probabilities`, `thresholds`,
        `min_confidence` and `prefix`. For pandas data, `to_pandas()` gives back its index.
        """
        chosen = Decision(**decision) if decision else USUAL_DECISION
        columns = text_columns(data, [text] if isinstance(text, str) else text, self.manifest)
        outcome = chosen.choose(self.scores(columns, self.threads), self.manifest.labels)
        results = chosen.table(outcome, self.file)
        return results if type(data) is list else with_index_of(data, results)

    def scores(self, columns: list[pa.Array], threads: int = 1) -> Scores:
        """Score Arrow string arrays, one for each of the model's columns."""
        scores = self.own_scores(columns, threads)
        if not self.file.escalation:
            return scores
        rows = scores.unsure(self.file.escalation.below).nonzero()[0]
        return self.escalated(scores, columns, rows, threads)

    def escalated(
        self, scores: Scores, columns: list[pa.Array], rows: Array, threads: int
    ) -> Scores:
        """Let a cascade's second model answer for some rows."""
        assert self.second
        if not len(rows):
            return scores
        if len(columns) not in self.second.manifest.widths:
            raise UsageError(f"{self.second.file.name} does not read pairs; give --text once.")
        found = self.second.scores([column.take(to_arrow(rows)) for column in columns], threads)
        order = [self.second.manifest.labels.keys.index(key) for key in self.manifest.labels.keys]
        return scores.overruled(rows, found._replace(probabilities=found.probabilities[:, order]))

    def own_scores(self, columns: list[pa.Array], threads: int = 1) -> Scores:
        """Score without escalating."""
        if len(columns[0]) == 1:
            return self.engine.score(columns)
        if len(columns) == 2:
            size = PART_BYTES // 2
        else:
            share = (columns[0].nbytes + ROW_BYTES * len(columns[0])) // threads
            size = min(PART_BYTES, max(MIN_PART_BYTES, share))
        # Only a heavy model takes longer over a repeated text than finding the repeat does.
        parts, places = divide(columns, size, deduplicate=self.manifest.heavy)
        scores = Scores.join(list(ordered_map(self.engine.score, parts, min(threads, len(parts)))))
        return scores if places is None else scores.take(places)


def load(
    model: Name | None = None,
    device: str = "auto",
    threads: int | None = None,
    escalate: Model | Name | None = None,
    below: float | None = None,
) -> Model:
    """Load a model file. The default is $SCORE_MODEL, or else the built-in sentiment model.

    `escalate` names a second model, for the rows whose confidence is less than `below`.
    """
    return Model(open_model(model).escalating(file_of(escalate), below), device, threads)


def file_of(model: Model | Name | None) -> ModelFile | None:
    if model == "":
        raise UsageError("The second model's name is empty; check --escalate.")
    if model is None:
        return None
    return model.file if isinstance(model, Model) else open_model(model)
