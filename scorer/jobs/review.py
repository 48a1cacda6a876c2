"""Decide, from receipts alone, which files need scoring and which outputs may be replaced."""

from typing import NamedTuple

from scorer.compute.parallel import ordered_map
from scorer.errors import explain_os_error
from scorer.jobs.counts import Counts
from scorer.jobs.options import Options
from scorer.jobs.state import Ledger
from scorer.jobs.worker import Result
from scorer.model.file import ModelFile
from scorer.storage.places import Local

REMOTE_THREADS = 16


class Pending(NamedTuple):
    ledger: Ledger
    reason: str
    size: int


def review(
    ledgers: list[Ledger], file: ModelFile, options: Options
) -> tuple[list[Result], list[Pending]]:
    """Return the results that need no scoring, and the files that do."""
    fingerprint = options.fingerprint()

    def judge(ledger: Ledger) -> Result | Pending:
        try:
            return _judge(ledger, file, options, fingerprint)
        except OSError as error:
            return Result.unscored(ledger, explain_os_error(error))

    local = all(isinstance(place, Local) for ledger in ledgers for place in ledger.task)
    verdicts = list(ordered_map(judge, ledgers, 1 if local else REMOTE_THREADS))
    settled = [verdict for verdict in verdicts if isinstance(verdict, Result)]
    return settled, [verdict for verdict in verdicts if isinstance(verdict, Pending)]


def _judge(ledger: Ledger, file: ModelFile, options: Options, fingerprint: str) -> Result | Pending:
    (source, output), receipt = ledger.task, ledger.receipt()
    signature = source.signature()
    if receipt is None and output.signature() is None:
        reason = "new"
    elif receipt is None or receipt.source != ledger.source:
        reason = f"was made from {receipt.source}" if receipt else "was not written by score"
        if not options.overwrite:
            problem = f"{output} {reason}; pass --overwrite to replace it, or change -o."
            return Result(ledger, "failed", problem=problem)
        reason = f"the output {reason}"
    elif receipt.signature != signature:
        reason = "the input changed"
    elif receipt.model != file.identity:
        reason = "the model changed"
    elif receipt.options != fingerprint:
        reason = "the options or the joined file changed"
    elif receipt.bad_rows and not (options.bad_rows and ledger.bad_rows.signature()):
        reason = "it has malformed rows"
    else:
        counts = Counts(*receipt.counts)
        if gate := counts.tripped_gate(file.manifest, options):
            problem = f"{source} was published before, but {gate}."
            return Result(ledger, "gated", counts, problem=problem)
        return Result(ledger, "skipped", counts, receipt.bad_rows)
    return Pending(ledger, reason, int(signature[0]) if signature else 0)
