"""The result of one file in a run: its status, its counts and any problem."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import pyarrow as pa

from scorer.errors import ScoreError, explain_os_error, first_sentence
from scorer.jobs.conditions import Selection
from scorer.jobs.counts import Counts
from scorer.jobs.state import OutputState


class FileResult(NamedTuple):
    state: OutputState
    status: Literal["scored", "skipped", "failed", "gated"]
    counts: Counts = Counts()
    bad_rows: int = 0
    resumed_rows: int = 0
    device: str = ""
    text_columns: Sequence[str] = ()
    stage_seconds: Mapping[str, float] | None = None
    problem: str = ""
    selection: Selection | None = None

    @staticmethod
    def failed(state: OutputState, cause: str) -> "FileResult":
        return FileResult(state, "failed", problem=f"{state.files.source} was not scored: {cause}")

    @staticmethod
    def of_error(state: OutputState, error: Exception) -> "FileResult":
        """Turn any error in one file into its result, so that it does not stop the others."""
        if isinstance(error, ScoreError):
            return FileResult(state, "failed", problem=str(error))
        if isinstance(error, OSError | UnicodeError | pa.ArrowException):
            return FileResult.failed(state, explain_os_error(error))
        detail = first_sentence(error, most=200)
        cause = f"an unexpected {type(error).__name__} ({detail}); check the file, or report this."
        return FileResult.failed(state, cause)

    def without_state(self) -> tuple[Any, ...]:
        """Return the other fields, to send to a process that has the state already.

        A state knows all the files of its data set, so it is far too large to send each time.
        """
        return self[1:]
