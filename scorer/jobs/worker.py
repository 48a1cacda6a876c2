"""Score one file and publish it. A local run and a Ray actor both do it through this."""

import logging
from collections.abc import Sequence
from typing import Literal, NamedTuple

import pyarrow as pa

from scorer.errors import ScoreError, UsageError, explain_os_error, listing
from scorer.jobs.counts import Counts
from scorer.jobs.journal import Journal
from scorer.jobs.options import Options
from scorer.jobs.receipt import Receipt, mark_of
from scorer.jobs.state import OutputState
from scorer.jobs.stream import Show, score_stream
from scorer.model.loaded import Model
from scorer.storage.places import PipedIn, PipedOut, Place
from scorer.tables.extensions import parse_name
from scorer.tables.formats import open_reader
from scorer.tables.joined import JoinedReader, open_join

log = logging.getLogger(__name__)


class FileResult(NamedTuple):
    state: OutputState
    status: Literal["scored", "skipped", "failed", "gated"]
    counts: Counts = Counts()
    bad_rows: int = 0
    resumed_rows: int = 0
    device: str = ""
    text_columns: Sequence[str] = ()
    problem: str = ""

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
        detail = str(error).partition("\n")[0][:200]
        cause = f"an unexpected {type(error).__name__} ({detail}); check the file, or report this."
        return FileResult.failed(state, cause)


class Worker:
    def __init__(self, model: Model, options: Options, is_only_file: bool) -> None:
        """A run's only file is published only if it has a row to score."""
        self.model = model
        self.options = options
        self._is_only_file = is_only_file
        self._fingerprint = options.fingerprint()
        self._join = open_join(options)
        self._stopped = False

    def stop(self) -> None:
        """Publish nothing more, because the run is over and no longer holds the output's lock."""
        self._stopped = True

    def score(
        self, state: OutputState, threads: int, show: Show = lambda share, rows: None
    ) -> FileResult:
        try:
            return self._score(state, threads, show)
        except _Gated as gated:
            return gated.result
        except UsageError:
            raise
        except BrokenPipeError:
            raise  # Whoever read the rows has gone, which is no fault of this file.
        except Exception as error:
            return FileResult.of_error(state, error)

    def _score(self, state: OutputState, threads: int, show: Show) -> FileResult:
        source, output = state.files
        model, options = self.model, self.options
        inputs = options.inputs_of(source)
        signature = source.signature()
        piped = isinstance(source, PipedIn) or isinstance(output, PipedOut)
        expected = [
            *(options.text or model.manifest.columns),
            *(options.keep or ()),
            *filter(None, [options.on]),
        ]
        malformed: dict[int, bytes] | None = {} if options.bad_rows else None
        with (
            Journal(
                None if piped else state.journal,
                model.file.identity[:16] + self._fingerprint,
                inputs,
            ) as journal,
            open_reader(state.files.to_read(), options, expected, malformed) as reader,
            output.published(inputs) as file,
        ):
            target = file, parse_name(output.name)
            view = JoinedReader(reader, self._join)
            counts, resumed, texts = score_stream(
                view, model, options, journal, target, threads, show
            )
            if self._stopped:
                raise ScoreError(f"{source} was not published, because the run was stopped.")
            if source.signature() != signature:
                raise ScoreError(f"{source} changed while it was read; run this again.")
            bad_rows = len(malformed or ())
            result = FileResult(state, "scored", counts, bad_rows, resumed, model.device, texts)
            if gate := counts.tripped_gate(model.manifest, options, bad_rows):
                problem = f"{source} was not published: {gate}."
                raise _Gated(result._replace(status="gated", problem=problem))
            if self._is_only_file:
                check_something_scored(counts, bad_rows, str(source))
            bad_rows_mark = _keep_bad_rows(malformed, state, inputs) if malformed else ""
            if not isinstance(output, PipedOut):
                receipt = Receipt(
                    source=state.source,
                    location=state.location,
                    mark=mark_of(file),
                    signature=None if piped else signature,
                    model=model.file.identity,
                    options=self._fingerprint,
                    counts=counts,
                    text_columns=texts,
                    bad_rows=bad_rows,
                    bad_rows_mark=bad_rows_mark,
                )
                state.record(receipt, inputs)
        return result


class _Gated(Exception):
    def __init__(self, result: FileResult) -> None:
        super().__init__(result.problem)
        self.result = result


def check_something_scored(counts: Counts, bad_rows: int, source: str) -> None:
    if (counts.rows or bad_rows) and counts.rows == counts.unscored:
        cause = "has any text; name the right column with --text"
        if not counts.rows:
            cause = "is well formed; run without --bad-rows to see why"
        elif counts.unreadable:
            cause = (
                "is readable, because the built-in model reads only English; name the right "
                "column with --text, or train a model for this text"
            )
        elif counts.unmatched:
            cause = "has text and a match in the joined file; check --on"
        raise ScoreError(f"No row of {source} {cause}.")


def _keep_bad_rows(malformed: dict[int, bytes], state: OutputState, inputs: list[Place]) -> str:
    """Store a file's malformed rows with its state, so that a run that skips it still has them.

    Return the mark of the stored file.
    """
    lines = sorted(malformed)
    if state.bad_rows.is_folder():
        state.bad_rows.delete()
    with state.bad_rows.published(inputs) as file:
        file.writelines(malformed[line] + b"\n" for line in lines)
        mark = mark_of(file)
    log.warning(
        "%s: set aside the malformed rows at lines %s.",
        state.files.source,
        listing(lines).replace("'", ""),
    )
    return mark
