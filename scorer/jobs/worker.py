"""Score one file and publish it. A local run and a Ray actor both do it through this."""

import hashlib
import json
import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

import pyarrow as pa

from scorer import __version__
from scorer.errors import ScoreError, UsageError, explain_os_error, first_sentence, listing
from scorer.jobs.batches import BatchScorer, Pace, Streamed
from scorer.jobs.counts import Counts
from scorer.jobs.journal import Journal
from scorer.jobs.meter import FileMeter
from scorer.jobs.options import Options
from scorer.jobs.receipt import Receipt, mark_of
from scorer.jobs.state import OutputState
from scorer.jobs.stream import expected_columns, score_stream
from scorer.model.loaded import Model
from scorer.model.scorers import Scorer
from scorer.storage.places import PipedIn, PipedOut, Place
from scorer.tables.extensions import parse_name
from scorer.tables.formats import open_reader
from scorer.tables.joined import JoinedReader, open_join

if TYPE_CHECKING:
    from scorer.tables.parquet.shares import Share

log = logging.getLogger(__name__)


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
    columns: str = ""  # See `Receipt.columns`.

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


class Worker:
    def __init__(self, model: Model, options: Options, is_only_file: bool) -> None:
        """A run's only file is published only if it has a row to score."""
        self.model = model
        self.options = options
        self._is_only_file = is_only_file
        self._fingerprint = options.fingerprint()
        self._join = open_join(options.reading)
        self._stopped = False

    def stop(self) -> None:
        """Publish nothing more, because the run is over and no longer holds the output's lock."""
        self._stopped = True

    def score(self, state: OutputState, threads: int, meter: FileMeter | None = None) -> FileResult:
        try:
            return self._score(state, Pace(threads, meter))
        except _Gated as gated:
            return gated.result
        except UsageError:
            raise
        except BrokenPipeError:
            raise  # Whoever read the rows has gone, which is no fault of this file.
        except Exception as error:
            return FileResult.of_error(state, error)

    def score_share(self, state: OutputState, share: "Share", threads: int) -> Streamed:
        """Put some row groups' results in the file's journal, where `score` will find them."""
        options = self.options
        expected = expected_columns(self.model.scorer, options)
        with (
            self._journal(state.journal, share.place, share.signature) as journal,
            open_reader(share, options.reading, expected) as reader,
        ):
            view = JoinedReader(reader, self._join)
            batches = BatchScorer(view, self.model, options, journal, Pace(threads))
            for _ in batches.run(first_row=share.rows.start):
                pass
            journal.save()
        return batches.outcome()

    def _journal(
        self, folder: Place | None, source: Place, signature: list[int | str] | None
    ) -> Journal:
        """A journal holds for the same input, model and options as a receipt, in one release."""
        facts = [source.name, signature, self.model.scorer.identity, self._fingerprint]
        key = hashlib.sha256(json.dumps([__version__, *facts]).encode()).hexdigest()[:32]
        return Journal(folder, key, self.options.inputs_of(source))

    def _score(self, state: OutputState, pace: Pace) -> FileResult:
        source, output = state.files
        model, scorer, options = self.model, self.model.scorer, self.options
        inputs = options.inputs_of(source)
        signature = source.signature()
        piped = isinstance(source, PipedIn) or isinstance(output, PipedOut)
        expected = expected_columns(scorer, options)
        malformed: dict[int, bytes] | None = {} if options.bad_rows else None
        with (
            self._journal(None if piped else state.journal, source, signature) as journal,
            open_reader(state.files.to_read(), options.reading, expected, malformed) as reader,
            output.published(inputs) as file,
        ):
            target = file, parse_name(output.name)
            view = JoinedReader(reader, self._join)
            done = score_stream(view, model, options, journal, target, pace)
            counts, texts = done.counts, done.text_columns
            if self._stopped:
                raise ScoreError(f"{source} was not published, because the run was stopped.")
            if source.signature() != signature:
                journal.delete()
                raise ScoreError(f"{source} changed while it was read; run this again.")
            bad_rows = len(malformed or ())
            result = FileResult(
                state,
                "scored",
                counts,
                bad_rows,
                done.resumed_rows,
                model.device,
                texts,
                done.stage_seconds,
                columns=done.shared_columns,
            )
            if gate := counts.tripped_gate(scorer, options, bad_rows):
                problem = f"{source} was not published: {gate}."
                raise _Gated(result._replace(status="gated", problem=problem))
            if self._is_only_file:
                check_something_scored(counts, scorer, bad_rows, str(source))
            bad_rows_mark = _keep_bad_rows(malformed, state, inputs) if malformed else ""
            if not isinstance(output, PipedOut):
                receipt = Receipt(
                    source=state.source,
                    location=state.location,
                    mark=mark_of(file),
                    signature=None if piped else signature,
                    model=scorer.identity,
                    options=self._fingerprint,
                    counts=counts,
                    text_columns=texts,
                    bad_rows=bad_rows,
                    bad_rows_mark=bad_rows_mark,
                    columns=done.shared_columns,
                )
                state.record(receipt, inputs)
        journal.delete()
        return result


class _Gated(Exception):
    def __init__(self, result: FileResult) -> None:
        super().__init__(result.problem)
        self.result = result


def check_something_scored(counts: Counts, scorer: Scorer, bad_rows: int, source: str) -> None:
    if bad_rows and not counts.rows:
        raise ScoreError(f"No row of {source} is well formed; run without --bad-rows to see why.")
    for name, _, own in counts.by_member(scorer):
        if not own.rows or own.unscored < own.rows:
            continue
        cause = "has any text; name the right column with --text"
        if own.unreadable:
            cause = (
                "is readable, because the built-in model reads only English; name the right "
                "column with --text, or train a model for this text"
            )
        elif own.unmatched:
            cause = "has text and a match in the joined file; check --on"
        opening = f"For model {name!r}, no" if name else "No"
        raise ScoreError(f"{opening} row of {source} {cause}.")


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
