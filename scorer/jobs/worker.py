"""Score one file and publish it. A local run and a Ray actor both do it through this."""

import hashlib
import json
import logging
from typing import TYPE_CHECKING, BinaryIO

from scorer import __version__
from scorer.errors import ScoreError, UsageError, listing
from scorer.jobs.batches import BatchScorer, Pace, Streamed
from scorer.jobs.journal import Journal
from scorer.jobs.meter import FileMeter
from scorer.jobs.options import Options
from scorer.jobs.receipt import Receipt, mark_of
from scorer.jobs.result import FileResult
from scorer.jobs.state import OutputState
from scorer.jobs.stream import expected_columns, score_stream
from scorer.model.loaded import Model
from scorer.storage.places import PipedIn, PipedOut, Place, Signature
from scorer.tables.extensions import parse_name
from scorer.tables.formats import open_reader
from scorer.tables.joined import JoinedReader, open_join

if TYPE_CHECKING:
    from scorer.tables.parquet.shares import Share

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, model: Model, options: Options, is_only_file: bool) -> None:
        """A run's only file is published only if it has a row to score."""
        self.model = model
        self.options = options
        self._is_only_file = is_only_file
        self._fingerprint = options.fingerprint()
        self._expected = expected_columns(model.scorer, options)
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
        with (
            self._journal(state.journal, share.place, share.signature) as journal,
            open_reader(share, options.reading, self._expected) as reader,
        ):
            joined = JoinedReader(reader, self._join)
            batches = BatchScorer(joined, self.model, options, journal, Pace(threads))
            for _ in batches.run(first_row=share.rows.start):
                pass
            journal.save()
        return batches.totals()

    def _journal(self, folder: Place | None, source: Place, signature: Signature | None) -> Journal:
        """A journal holds for the same input, model and options as a receipt, in one release."""
        facts = [source.name, signature, self.model.scorer.identity, self._fingerprint]
        key = hashlib.sha256(json.dumps([__version__, *facts]).encode()).hexdigest()[:32]
        return Journal(folder, key, self.options.inputs_of(source))

    def _score(self, state: OutputState, pace: Pace) -> FileResult:
        source, output = state.files
        options = self.options
        signature = source.signature()
        is_piped = isinstance(source, PipedIn) or isinstance(output, PipedOut)
        malformed: dict[int, bytes] | None = {} if options.bad_rows else None
        with (
            self._journal(None if is_piped else state.journal, source, signature) as journal,
            open_reader(
                state.files.to_read(), options.reading, self._expected, malformed
            ) as reader,
            output.published(options.inputs_of(source)) as draft,
        ):
            target = draft, parse_name(output.name)
            joined = JoinedReader(reader, self._join)
            streamed = score_stream(joined, self.model, options, journal, target, pace)
            if self._stopped:
                raise ScoreError(f"{source} was not published, because the run was stopped.")
            if source.signature() != signature:
                journal.delete()
                raise ScoreError(f"{source} changed while it was read; run this again.")
            result = FileResult(
                state,
                "scored",
                counts=streamed.counts,
                bad_rows=len(malformed or ()),
                resumed_rows=streamed.resumed_rows,
                device=self.model.device,
                text_columns=streamed.text_columns,
                stage_seconds=streamed.stage_seconds,
                columns=streamed.shared_columns,
            )
            self._check_gates(result)
            self._record(result, draft, None if is_piped else signature, malformed)
        journal.delete()
        return result

    def _check_gates(self, result: FileResult) -> None:
        """Raise an error, and so drop the draft, if the file must not be published."""
        counts, scorer, source = result.counts, self.model.scorer, result.state.files.source
        if gate := counts.tripped_gate(scorer, self.options, result.bad_rows):
            problem = f"{source} was not published: {gate}."
            raise _Gated(result._replace(status="gated", problem=problem))
        if self._is_only_file and (
            why := counts.why_nothing_scored(scorer, result.bad_rows, source)
        ):
            raise ScoreError(why)

    def _record(
        self,
        result: FileResult,
        draft: BinaryIO,
        signature: Signature | None,
        malformed: dict[int, bytes] | None,
    ) -> None:
        """Store the malformed rows and the receipt of a draft that is about to be renamed."""
        state = result.state
        inputs = self.options.inputs_of(state.files.source)
        bad_rows_mark = _keep_bad_rows(malformed, state, inputs) if malformed else ""
        if isinstance(state.files.output, PipedOut):
            return
        receipt = Receipt(
            source=state.source,
            location=state.location,
            mark=mark_of(draft),
            signature=signature,
            model=self.model.scorer.identity,
            options=self._fingerprint,
            counts=result.counts,
            text_columns=result.text_columns,
            bad_rows=result.bad_rows,
            bad_rows_mark=bad_rows_mark,
            columns=result.columns,
        )
        state.record(receipt, inputs)


class _Gated(Exception):
    """Carries the result of a file that a gate has stopped."""

    def __init__(self, result: FileResult) -> None:
        super().__init__(result.problem)
        self.result = result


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
