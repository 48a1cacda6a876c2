"""Decide from the receipts which files need scoring, and which outputs may be replaced."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from scorer.compute.parallel import ordered_map
from scorer.jobs.conditions import RowFilter
from scorer.jobs.options import Options
from scorer.jobs.output_columns import settle_columns
from scorer.jobs.plan import OWN_COLUMNS, FilePair
from scorer.jobs.receipt import Receipt
from scorer.jobs.result import FileResult
from scorer.jobs.state import OutputState
from scorer.model.scorers import Scorer
from scorer.storage.places import Signature, threads_for
from scorer.tables.sharing import MAX_EMPTY_BYTES


class Pending(NamedTuple):
    state: OutputState
    reason: str
    size: int
    has_new_rows: bool  # The input is new or changed, so it could be a renamed copy of another.


class _Current(NamedTuple):
    """An output that was made from the same input, model and options."""

    result: FileResult
    receipt: Receipt


_Verdict: TypeAlias = FileResult | _Current | Pending


def review(
    states: list[OutputState], all_files: list[FilePair], scorer: Scorer, options: Options
) -> tuple[list[FileResult], list[Pending]]:
    """Return the results that need no scoring, and the files that do, with their columns set.

    For a shard, `states` covers only some of `all_files`, but all of them decide the columns.
    """
    fingerprint = options.fingerprint()
    row_filter = RowFilter(options.where, scorer) if options.where else None

    def judge(state: OutputState) -> _Verdict:
        try:
            verdicts = [
                _judge(output, output is state.rejects, scorer, row_filter, options, fingerprint)
                for output in state.outputs
            ]
            return _joint_verdict(state, *verdicts) if state.rejects else verdicts[0]
        except Exception as error:
            return FileResult.of_error(state, error)

    threads = threads_for(place for state in states for place in state.files)
    verdicts = list(ordered_map(judge, states, threads))
    current = [verdict for verdict in verdicts if isinstance(verdict, _Current)]
    sizes = [verdict.size for verdict in verdicts if isinstance(verdict, Pending)]
    files = [state.files for state in states]
    # Another shard's new file may have changed the columns of this shard's files.
    needs_columns = bool(sizes or (options.shard and states)) or not _have_same_columns(current)
    if needs_columns:
        has_no_rows = any(not item.receipt.counts.rows for item in current)
        may_be_empty = has_no_rows or any(size < MAX_EMPTY_BYTES for size in sizes)
        settled = settle_columns(all_files, scorer, options, may_be_empty)
        by_output = {pair.output: pair for pair in settled}
        files = [by_output[pair.output] for pair in files]

    results, pending = [], []
    for state, pair, verdict in zip(states, files, verdicts, strict=True):
        if isinstance(verdict, Pending):
            pending.append(verdict._replace(state=replace(state, files=pair)))
        elif not isinstance(verdict, _Current):
            results.append(verdict)
        elif needs_columns and _has_outdated_columns(pair, verdict.receipt):
            reason = "the columns of its data set changed"
            size = _size(verdict.receipt.signature)
            pending.append(Pending(replace(state, files=pair), reason, size, False))
        else:
            results.append(verdict.result)
    return results, pending


def _have_same_columns(current: list[_Current]) -> bool:
    """Tell from the receipts alone whether outputs that must share their columns do so.

    They may not after runs on single files or partitions, or after a run that was stopped.
    """
    # All converted files must match each other. So must the unconverted files of each Delta table.
    groups: dict[int | None, list[str]] = defaultdict(list)
    for result, receipt in current:
        files = result.state.files
        table_schema = files.to_read().schema
        if table_schema and not receipt.columns:
            continue  # Release 0.2.0 recorded no columns for the files of a table.
        if files.is_converted():
            groups[None].append(receipt.columns or OWN_COLUMNS)
        elif table_schema:
            groups[id(table_schema)].append(receipt.columns)
    return all(len(hashes) == 1 or _are_one_hash(hashes) for hashes in groups.values())


def _are_one_hash(hashes: list[str]) -> bool:
    """A receipt of 0.2.0 has only the first half of the hash."""
    longest = max(hashes, key=len)
    return longest != OWN_COLUMNS and all(map(longest.startswith, hashes))


def _has_outdated_columns(files: FilePair, receipt: Receipt) -> bool:
    has_log = files.to_read().schema is not None
    if files.is_converted() and not has_log:
        return not files.columns.startswith(receipt.columns or OWN_COLUMNS)
    # Any other file keeps its own columns, unless it is empty and has those of an example.
    return (has_log or not receipt.counts.rows) and not files.columns.startswith(receipt.columns)


def _size(signature: Signature | None) -> int:
    return int(signature[0]) if signature else 0


def _has_consistent_counts(receipt: Receipt, scorer: Scorer, row_filter: RowFilter | None) -> bool:
    """Say whether a receipt's counts have the form that these models and conditions produce."""
    if row_filter and not row_filter.fits(receipt.selection, receipt.counts.rows):
        return False
    return receipt.counts.fits(scorer)


def _joint_verdict(state: OutputState, kept: _Verdict, rejects: _Verdict) -> _Verdict:
    """Combine the verdicts on an output and its rejects, so both are skipped or both written."""
    for verdict in (kept, rejects):
        if isinstance(verdict, FileResult) and verdict.status == "failed":
            return verdict._replace(state=state)
    if isinstance(kept, Pending):
        has_new_rows = kept.has_new_rows or (isinstance(rejects, Pending) and rejects.has_new_rows)
        return kept._replace(has_new_rows=has_new_rows)
    if isinstance(rejects, Pending):
        reason = "its rejects are missing or out of date"
        return rejects._replace(state=state, reason=reason)
    if isinstance(kept, _Current) and isinstance(rejects, _Current):
        first, second = kept.receipt, rejects.receipt
        if (first.split_key, first.columns) != (second.split_key, second.columns):
            return Pending(state, "its rejects are from another run", _size(first.signature), False)
    return kept


def _judge(
    state: OutputState,
    is_rejects: bool,
    scorer: Scorer,
    row_filter: RowFilter | None,
    options: Options,
    fingerprint: str,
) -> _Verdict:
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
            flag = "--rejects" if is_rejects else "-o"
            problem = f"{output} {reason}; pass --overwrite to replace it, or change {flag}."
            return FileResult(state, "failed", problem=problem)
        reason = f"the output {reason}"
    elif change := receipt.change(signature, scorer.identity, fingerprint, is_rejects):
        reason = change
    elif not _has_consistent_counts(receipt, scorer, row_filter):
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
            selection=receipt.selection,
        )
        if gate := receipt.counts.tripped_gate(scorer, options, receipt.bad_rows):
            problem = f"{source} was published before, but {gate}."
            return result._replace(status="gated", problem=problem)
        return _Current(result, receipt)
    has_new_rows = receipt is None or receipt.signature != signature
    return Pending(state, reason, _size(signature), has_new_rows)
