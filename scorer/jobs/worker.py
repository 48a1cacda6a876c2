"""Score one file and publish it. A local run and a Ray actor both do it through this."""

import logging
from typing import Literal, NamedTuple

import pyarrow as pa

from scorer.errors import ScoreError, UsageError, explain_os_error, listing
from scorer.jobs.counts import Counts
from scorer.jobs.journal import Journal
from scorer.jobs.options import Options
from scorer.jobs.state import Ledger, Receipt, mark_of
from scorer.jobs.stream import Show, score_stream
from scorer.model.loaded import Model
from scorer.storage.places import PipedIn, PipedOut
from scorer.tables.extensions import parse_name
from scorer.tables.formats import open_reader
from scorer.tables.joined import JoinedReader, open_join
from scorer.tables.reader import Reader

log = logging.getLogger(__name__)


class Result(NamedTuple):
    ledger: Ledger
    status: Literal["scored", "skipped", "failed", "gated"]
    counts: Counts = Counts()
    bad_rows: int = 0
    resumed: int = 0  # rows
    device: str = ""
    problem: str = ""

    @staticmethod
    def unscored(ledger: Ledger, cause: str) -> "Result":
        return Result(ledger, "failed", problem=f"{ledger.task.source} was not scored: {cause}")


class Worker:
    def __init__(self, model: Model, options: Options, alone: bool) -> None:
        """`alone` says that the run has one file, which must then have a row to score."""
        self.model, self.options, self.alone = model, options, alone
        self.fingerprint, self.join = options.fingerprint(), open_join(options)
        self.stopped = False  # the run is over, and no longer holds the output's lock

    def score(self, ledger: Ledger, threads: int, show: Show = lambda share, rows: None) -> Result:
        """Report a file's own failure as its result, so that it does not stop the others."""
        try:
            return self._score(ledger, threads, show)
        except _Gated as gated:
            return Result(ledger, "gated", gated.counts, 0, 0, self.model.device, str(gated))
        except UsageError:
            raise
        except ScoreError as error:
            return Result(ledger, "failed", problem=str(error))
        except (OSError, UnicodeError, pa.ArrowException) as error:
            return Result.unscored(ledger, explain_os_error(error))

    def _score(self, ledger: Ledger, threads: int, show: Show) -> Result:
        (source, output), model, options = ledger.task, self.model, self.options
        signature = source.signature()
        piped = isinstance(source, PipedIn) or isinstance(output, PipedOut)
        expected = [
            *(options.text or model.manifest.columns),
            *(options.keep or ()),
            *filter(None, [options.on]),
        ]
        with (
            Journal(
                None if piped else ledger.journal, model.file.identity[:16] + self.fingerprint
            ) as journal,
            open_reader(source, options, expected) as reader,
            output.published() as file,
        ):
            reader.bad_rows = {} if options.bad_rows else None
            target = file, parse_name(output.name)
            view = JoinedReader(reader, self.join)
            counts, resumed = score_stream(view, model, options, journal, target, threads, show)
            if self.stopped:
                raise ScoreError(f"{source} was not published, because the run was stopped.")
            if source.signature() != signature:
                raise ScoreError(f"{source} changed while it was read; run this again.")
            if problem := counts.tripped_gate(model.manifest, options):
                raise _Gated(f"{source} was not published: {problem}.", counts)
            bad_rows = _keep_bad_rows(reader, ledger)
            if self.alone:
                check_something_scored(counts, bad_rows, str(source))
            if not isinstance(output, PipedOut):
                made = (
                    ledger.source,
                    None if piped else signature,
                    model.file.identity,
                    self.fingerprint,
                )
                ledger.record(Receipt(*made, list(counts), bad_rows, mark_of(file)))
        return Result(ledger, "scored", counts, bad_rows, resumed, model.device)


class _Gated(Exception):
    def __init__(self, problem: str, counts: Counts) -> None:
        super().__init__(problem)
        self.counts = counts


def check_something_scored(counts: Counts, bad_rows: int, source: str) -> None:
    if (counts.rows or bad_rows) and counts.rows == counts.unscored:
        cause = "has any text; name the right column with --text"
        if not counts.rows:
            cause = "is well formed; run without --bad-rows to see why"
        elif counts.unmatched:
            cause = "has text and a match in the joined file; check --on"
        raise ScoreError(f"No row of {source} {cause}.")


def _keep_bad_rows(reader: Reader, ledger: Ledger) -> int:
    """Store a file's malformed rows with its state, so that a run that skips it still has them."""
    if not reader.bad_rows:
        return 0
    lines = sorted(reader.bad_rows)
    with ledger.bad_rows.published() as file:
        file.writelines(reader.bad_rows[line] + b"\n" for line in lines)
    log.warning(
        "%s: set aside the malformed rows at lines %s.",
        reader.path,
        listing(lines).replace("'", ""),
    )
    return len(lines)
