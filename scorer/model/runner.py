"""Run any of a scorer's graphs on some rows, which are divided among threads."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import pyarrow as pa

from scorer.compute.parallel import ordered_map
from scorer.compute.progress import Advance
from scorer.compute.slicing import ROW_BYTES
from scorer.model.engine import Engine
from scorer.model.file import ModelFile
from scorer.model.scores import Scores
from scorer.model.stages import StageTimer
from scorer.text.columns import divide
from scorer.text.tokens import SharedTokens

PART_BYTES, MIN_PART_BYTES = 2**22, 2**19  # One thread takes this much text at a time.


@dataclass(frozen=True)
class Runner:
    """The `RunGraph` of a loaded model."""

    engines: Mapping[str, Engine]  # These are found by their files' hashes.
    threads: int
    timer: StageTimer | None = None
    advance: Advance | None = None
    shared: SharedTokens | None = None

    def sharing_tokens(self) -> Self:
        return replace(self, shared=SharedTokens())

    def __call__(self, file: ModelFile, columns: list[pa.Array]) -> Scores:
        engine, advance = self.engines[file.sha256], self.advance
        if len(columns[0]) == 1:
            return self._score(engine, advance, columns)
        # Only a heavy model takes longer over a repeated text than finding the repeat does.
        deduplicate = file.manifest.heavy or file.manifest.tokenizer.separate_columns
        parts, places = divide(columns, self._part_bytes(columns), deduplicate)
        if advance and places is not None:
            repeats = len(places) / max(1, sum(len(part[0]) for part in parts))
            advance = partial(_advance_by_multiple, advance, repeats)
        score_part = partial(self._score, engine, advance)
        scores = Scores.join(list(ordered_map(score_part, parts, min(self.threads, len(parts)))))
        return scores if places is None else scores.take(places)

    def _part_bytes(self, columns: list[pa.Array]) -> int:
        if len(columns) > 1:
            return PART_BYTES // 2
        share: int = (columns[0].nbytes + ROW_BYTES * len(columns[0])) // self.threads
        return min(PART_BYTES, max(MIN_PART_BYTES, share))

    def _score(self, engine: Engine, advance: Advance | None, columns: list[pa.Array]) -> Scores:
        if self.timer is None:
            return engine.infer(engine.encode(columns, self.shared), advance)
        inputs = self.timer.timed("tokenize", engine.encode, columns, self.shared)
        return self.timer.timed("model", engine.infer, inputs, advance)


def _advance_by_multiple(advance: Advance, multiple: float, rows: float) -> None:
    advance(multiple * rows)
