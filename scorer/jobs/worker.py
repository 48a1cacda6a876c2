"""Score one file into a hidden draft, check it against the gates, and publish it.

A local run and a Ray actor both do so through a `Worker`.
"""

import hashlib
import json
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from scorer import __version__
from scorer.compute.progress import FileMeter
from scorer.errors import GateError, ScoreError, UsageError, listing
from scorer.jobs.conditions import RowFilter
from scorer.jobs.journal import Journal
from scorer.jobs.options import Options
from scorer.jobs.output_columns import expected_columns
from scorer.jobs.pipeline import Pipeline
from scorer.jobs.receipt import Receipt, hash_size_and_ends
from scorer.jobs.result import FileResult
from scorer.jobs.state import OutputState
from scorer.model.loaded import Model
from scorer.storage.places import PipedIn, PipedOut, Place, Signature
from scorer.tables.extensions import parse_name
from scorer.tables.formats import open_reader
from scorer.tables.joined import JoinedReader, open_join

if TYPE_CHECKING:
    from scorer.tables.parquet.shares import Share

log = logging.getLogger(__name__)

SYNC_THREADS = 16  # A disk serves many syncs at once almost as fast as one.


class _Unpublished(NamedTuple):
    """A scored file whose draft is complete, but has not yet been renamed."""

    result: FileResult
    publishing: ExitStack  # Closing this syncs and renames the receipts, and then the outputs.
    journal: Journal


class Worker:
    def __init__(self, model: Model, options: Options, is_only_file: bool) -> None:
        """With `is_only_file`, a file in which no row can be scored fails, and is not published."""
        self.model = model
        self.options = options
        self._is_only_file = is_only_file
        self._fingerprint = options.fingerprint()
        self._expected = expected_columns(model.scorer, options)
        self._filter = RowFilter(options.where, model.scorer) if options.where else None
        self._join = open_join(options.reading)
        self._stopped = False

    def stop(self) -> None:
        """Publish nothing more, because the run is over and no longer holds the output's lock."""
        self._stopped = True

    def score(self, state: OutputState, threads: int, meter: FileMeter | None = None) -> FileResult:
        return _publish(self._try_draft(state, threads, meter))

    def score_group(self, states: Sequence[OutputState]) -> list[FileResult]:
        """Score small files one by one, and then sync and publish them all in parallel."""
        drafts = [self._try_draft(state, threads=1) for state in states]
        with ThreadPoolExecutor(SYNC_THREADS) as threads:
            return list(threads.map(_publish, drafts))

    def score_share(self, state: OutputState, share: "Share", threads: int) -> FileResult:
        """Put some row groups' results in the file's journal, where `score` will find them."""
        with (
            self._journal(state.journal, share.place, share.signature) as journal,
            open_reader(share, self.options.reading, self._expected) as reader,
        ):
            joined = JoinedReader(reader, self._join)
            pipeline = Pipeline(
                joined, self.model, self.options, journal, threads, None, self._filter
            )
            pipeline.run(sinks=[], first_row=share.rows.start)
            journal.save()
        return self._result(state, pipeline)

    def _try_draft(
        self, state: OutputState, threads: int, meter: FileMeter | None = None
    ) -> _Unpublished | FileResult:
        """Turn an error in one file into its result, so that it does not stop the other files."""
        try:
            return self._draft(state, threads, meter)
        except GateError as error:
            gated: FileResult = error.summary
            return gated
        except UsageError:
            raise
        except Exception as error:
            return FileResult.of_error(state, error)

    def _draft(self, state: OutputState, threads: int, meter: FileMeter | None) -> _Unpublished:
        source, output = state.files
        options = self.options
        inputs = options.inputs_of(source)
        signature = source.signature()
        is_piped = isinstance(source, PipedIn) or isinstance(output, PipedOut)
        malformed: dict[int, bytes] | None = {} if options.bad_rows else None
        with ExitStack() as publishing:
            journal = self._journal(None if is_piped else state.journal, source, signature)
            publishing.enter_context(journal)
            planned = state.files.to_read()
            with open_reader(planned, options.reading, self._expected, malformed) as reader:
                drafts = [
                    (own, publishing.enter_context(own.files.output.published(inputs)))
                    for own in state.outputs
                ]
                joined = JoinedReader(reader, self._join)
                pipeline = Pipeline(
                    joined, self.model, options, journal, threads, meter, self._filter
                )
                with ExitStack() as writing:
                    sinks = [
                        pipeline.sink(file, parse_name(own.files.output.name), own is state.rejects)
                        for own, file in drafts
                    ]
                    pipeline.run([writing.enter_context(sink) for sink in sinks])

            if self._stopped:
                raise ScoreError(f"{source} was not published, because the run was stopped.")
            if source.signature() != signature:
                journal.delete()
                raise ScoreError(f"{source} changed while it was read; run this again.")
            result = self._result(state, pipeline, bad_rows=len(malformed or ()))
            self._check_gates(result)

            bad_rows_mark = _keep_bad_rows(malformed, state, inputs) if malformed else ""
            stored_signature = None if isinstance(source, PipedIn) else signature
            for own, file in drafts:
                if not isinstance(own.files.output, PipedOut):
                    receipt = self._receipt(result, own, file, stored_signature, bad_rows_mark)
                    own.record(receipt, inputs, publishing)
            return _Unpublished(result, publishing.pop_all(), journal)

    def _journal(self, folder: Place | None, source: Place, signature: Signature | None) -> Journal:
        """A journal is reused only for the same input, model, options and release."""
        facts = [source.name, signature, self.model.scorer.identity, self._fingerprint]
        key = hashlib.sha256(json.dumps([__version__, *facts]).encode()).hexdigest()[:32]
        return Journal(folder, key, self.options.inputs_of(source))

    def _result(self, state: OutputState, pipeline: Pipeline, bad_rows: int = 0) -> FileResult:
        return FileResult(
            state,
            "scored",
            counts=pipeline.counts,
            bad_rows=bad_rows,
            resumed_rows=pipeline.resumed_rows,
            device=self.model.device,
            text_columns=pipeline.text_columns,
            stage_seconds=pipeline.timer.seconds,
            selection=pipeline.selected.selection() if pipeline.selected else None,
        )

    def _check_gates(self, result: FileResult) -> None:
        """Raise an error, and so drop the draft, if the file must not be published."""
        counts, scorer, source = result.counts, self.model.scorer, result.state.files.source
        if gate := counts.tripped_gate(scorer, self.options, result.bad_rows):
            problem = f"{source} was not published: {gate}."
            raise GateError(problem, summary=result._replace(status="gated", problem=problem))
        if self._is_only_file and (
            why := counts.why_nothing_scored(scorer, result.bad_rows, source)
        ):
            raise ScoreError(why)

    def _receipt(
        self,
        result: FileResult,
        output: OutputState,
        file: BinaryIO,
        signature: Signature | None,
        bad_rows_mark: str,
    ) -> Receipt:
        receipt = Receipt(
            source=output.source,
            location=output.location,
            mark=hash_size_and_ends(file),
            signature=signature,
            model=self.model.scorer.identity,
            options=self._fingerprint,
            counts=result.counts,
            text_columns=result.text_columns,
            bad_rows=result.bad_rows,
            bad_rows_mark=bad_rows_mark,
            columns=result.state.files.columns,
            selection=result.selection,
        )
        if output is result.state.rejects:  # Only the main output's receipt counts the bad rows.
            return replace(receipt, is_rejects=True, bad_rows=0, bad_rows_mark="")
        return receipt


def _publish(draft: _Unpublished | FileResult) -> FileResult:
    """Rename a draft to its output's name. For a file that failed, just return its result."""
    if isinstance(draft, FileResult):
        return draft
    try:
        draft.publishing.close()
        draft.journal.delete()
    except BrokenPipeError:
        raise  # The program that was reading the output has exited, which ends the run.
    except Exception as error:
        return FileResult.of_error(draft.result.state, error)
    return draft.result


def _keep_bad_rows(malformed: dict[int, bytes], state: OutputState, inputs: list[Place]) -> str:
    """Store a file's malformed rows with its state, so that a run that skips it still has them.

    Return the hash of the stored file.
    """
    lines = sorted(malformed)
    if state.bad_rows.is_folder():
        state.bad_rows.delete()
    with state.bad_rows.published(inputs) as file:
        file.writelines(malformed[line] + b"\n" for line in lines)
        mark = hash_size_and_ends(file)
    log.warning(
        "%s: set aside the malformed rows at lines %s.",
        state.files.source,
        listing(lines).replace("'", ""),
    )
    return mark
