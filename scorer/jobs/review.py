"""Decide, from receipts alone, which files need scoring and which outputs may be replaced."""

from typing import NamedTuple

from scorer.compute.parallel import ordered_map
from scorer.jobs.options import Options
from scorer.jobs.result import FileResult
from scorer.jobs.state import OutputState
from scorer.model.scorers import Scorer
from scorer.storage.places import Signature, threads_for


class Pending(NamedTuple):
    state: OutputState
    reason: str
    size: int
    has_new_rows: bool  # The input is new or changed, so it may hold the rows of one that is gone.


def review(
    states: list[OutputState], scorer: Scorer, options: Options
) -> tuple[list[FileResult], list[Pending]]:
    """Return the results that need no scoring, and the files that do."""
    fingerprint = options.fingerprint()

    def judge(state: OutputState) -> FileResult | Pending:
        try:
            return _judge(state, scorer, options, fingerprint)
        except Exception as error:
            return FileResult.of_error(state, error)

    threads = threads_for(place for state in states for place in state.files)
    verdicts = list(ordered_map(judge, states, threads))
    settled = [verdict for verdict in verdicts if isinstance(verdict, FileResult)]
    pending = [verdict for verdict in verdicts if isinstance(verdict, Pending)]
    return (settled, pending) if pending else review_columns(settled)


def review_columns(results: list[FileResult]) -> tuple[list[FileResult], list[Pending]]:
    """Take back the skipped outputs whose columns are not those that their siblings have now.

    Only a file that this run converted shows which are right. Without one, all are taken back.
    """
    converted = [result for result in results if result.columns and not result.problem]
    if len({result.columns for result in converted}) <= 1:
        return results, []
    current = {result.columns for result in converted if result.status == "scored"}
    outdated = [result.state for result in converted if result.columns not in current]
    names = {state.name for state in outdated}
    reason = "its columns differ from those of other outputs"
    pending = [Pending(s, reason, _size(s.files.source.signature()), False) for s in outdated]
    return [result for result in results if result.state.name not in names], pending


def _size(signature: Signature | None) -> int:
    return int(signature[0]) if signature else 0


def _judge(
    state: OutputState, scorer: Scorer, options: Options, fingerprint: str
) -> FileResult | Pending:
    source, output = state.files
    signature = source.signature()
    receipt = state.receipt()
    if receipt is None and output.signature() is None:
        reason = "new"
    elif receipt is None and state.is_damaged():
        reason = "its receipt is damaged"
    elif receipt is None or not state.has_same_source(receipt):
        reason = f"was made from {receipt.source}" if receipt else "was not written by score"
        if not options.overwrite:
            problem = f"{output} {reason}; pass --overwrite to replace it, or change -o."
            return FileResult(state, "failed", problem=problem)
        reason = f"the output {reason}"
    elif change := receipt.change(signature, scorer.identity, fingerprint):
        reason = change
    elif not receipt.counts.fits(scorer):
        reason = "its receipt is damaged"
    elif receipt.bad_rows and not (options.bad_rows and state.has_bad_rows_of(receipt)):
        reason = "it has malformed rows"
    else:
        result = FileResult(
            state,
            "skipped",
            receipt.counts,
            receipt.bad_rows,
            text_columns=receipt.text_columns,
            columns=receipt.columns,
        )
        if gate := receipt.counts.tripped_gate(scorer, options, receipt.bad_rows):
            problem = f"{source} was published before, but {gate}."
            return result._replace(status="gated", problem=problem)
        return result
    has_new_rows = receipt is None or receipt.signature != signature
    return Pending(state, reason, _size(signature), has_new_rows)
