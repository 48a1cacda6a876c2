"""The steps of a run, in order: plan, lock, review, score, and close the output folder."""

import logging
import os
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from scorer.errors import GateError, ScoreError, UsageError
from scorer.jobs.bad_rows import check_bad_rows_file, write_bad_rows_file
from scorer.jobs.conditions import RowFilter
from scorer.jobs.counts import Counts
from scorer.jobs.dispatch import score_files
from scorer.jobs.folder import OutputFolder, add_to_backlogs, close_folders
from scorer.jobs.lock import withdraw_success
from scorer.jobs.options import Options
from scorer.jobs.plan import Plan, find_inputs, make_plan
from scorer.jobs.result import FileResult
from scorer.jobs.review import Pending, review
from scorer.jobs.shard import Shard
from scorer.jobs.state import OutputState, StateFolder
from scorer.jobs.summary import Summary, summarize
from scorer.model.loaded import Model, ModelSources, open_scorer
from scorer.model.scorers import Scorer
from scorer.storage.places import (
    Local,
    PipedIn,
    PipedOut,
    Place,
    Signature,
    place_of,
    real_addresses,
    remove_drafts,
)
from scorer.tables.dataset import Names, is_many, list_names, refuse_idle_options

log = logging.getLogger(__name__)

SHOWN_PROBLEMS = 20


class _Output(NamedTuple):
    """The file or folder of -o, or that of --rejects."""

    plan: Plan
    state: StateFolder
    related: list[StateFolder]  # The state of other runs' outputs that enclose it or lie in it.


def run_job(
    source: Names,
    output: str | None,
    model: ModelSources | None,
    keywords: Mapping[str, Any],
    previous_success: Signature | None,
) -> Summary:
    """Carry out a run. `previous_success` is the signature of the marker that it has withdrawn."""
    started = time.perf_counter()
    options, model_keywords = Options.split(keywords)
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as locks:
        # Pair each input file with an output file.
        plan = _plan(source, output, options, Path(scratch), has_model=model is not None)
        scorer = open_scorer(model, **model_keywords)
        _check_options(options, plan, scorer)

        # Find out from the receipts what there is to do. A dry run goes no further.
        shard = options.shard
        outputs = _open_outputs(plan, Path(scratch), shard, None if options.dry_run else locks)
        check_bad_rows_file(plan, options)
        states = _states_of_files(outputs, shard)
        results, pending = review(states, plan.files, scorer, options)
        # A shard does not review the folder's other files, because other shards are changing them.
        # The last run, without --shard, does that.
        folders = []
        if plan.is_folder and not shard:
            folders = _review_folders(outputs, states, scorer, options)

        refusal = None
        if not options.dry_run:
            # Record the pending files in the backlog, and then score and publish each of them.
            for folder in folders:
                folder.begin(results, pending, previous_success)
            _add_to_other_backlogs(outputs, pending, shard)
            results += _score(pending, plan, scorer, model, options)
            if shard:
                _finish_shard(results, outputs, options)
            else:
                refusal = _finish(results, folders, plan, scorer, options)
        for folder in folders:
            folder.warn()

    planned = pending if options.dry_run else []
    summary = summarize(plan, results, planned, folders, scorer, options, started)
    if summary.problems or refusal:
        raise _failure(summary, len(states), refusal)
    return summary


def _plan(
    source: Names, output: str | None, options: Options, scratch: Path, has_model: bool
) -> Plan:
    """Find the inputs and name their outputs. A pipe's content is kept in `scratch`."""
    names = list_names(source)
    refuse_idle_options(names, options.reading.given)
    inputs = find_inputs(names, scratch)
    if is_many(inputs) and not has_model and "SCORE_MODEL" not in os.environ:
        raise UsageError(
            "Many files need a named model; give -m (-m sentiment for the built-in one) or "
            "set SCORE_MODEL."
        )
    rejects = os.fspath(options.rejects) if options.rejects else None
    plan = make_plan(inputs, output, options.format, rejects)
    ends = [inputs.found[0].root, *(own.output for own in plan.outputs)]
    has_pipe = any(isinstance(place, PipedIn | PipedOut) for place in ends)
    if options.ray and has_pipe:
        raise UsageError("--ray cannot use a pipe; name files that every node can reach.")
    if options.reading.join:
        written = [pair.output for own in plan.outputs for pair in own.files]
        if options.bad_rows:
            written.append(place_of(options.bad_rows))
        if set(real_addresses(options.joined_files)) & set(real_addresses(written)):
            raise ScoreError(
                f"The output would replace the input {options.reading.join}; name another."
            )
    return plan


def _check_options(options: Options, plan: Plan, scorer: Scorer) -> None:
    """Refuse the options that mean nothing for this output or these models."""
    scorer.decisions(options.decision)
    RowFilter(options.where, scorer)
    folder_options = {
        "--prune": options.prune,
        "--keep-orphans": options.keep_orphans,
        "--shard": options.shard,
    }
    for flag, is_given in folder_options.items():
        if is_given and not plan.is_folder:
            raise UsageError(
                f"{flag} applies to an output folder, and this output is one file; leave it out."
            )
    for member in scorer.members.values():
        if options.max_drift is not None and not member.manifest.statistics:
            raise UsageError(
                f"{member.name} was imported, so it has no training data to compare with; "
                "leave out --max-drift."
            )


def _open_outputs(
    plan: Plan, scratch: Path, shard: Shard | None, locks: ExitStack | None
) -> list[_Output]:
    """Find the state of the output and of the rejects. With `locks`, keep other runs out."""
    outputs = []
    locked_outer: set[Place] = set()  # One folder may enclose both outputs.
    for own in plan.outputs:
        if isinstance(own.output, PipedOut):  # A pipe's state lasts only as long as the run.
            outputs.append(_Output(own, StateFolder(Local(scratch / "out"), is_folder=False), []))
            continue
        state = StateFolder(own.output, own.is_folder, shard)
        if locks:
            locks.enter_context(state.locked())
        enclosing, nested = state.enclosing(), state.nested()
        for outer in enclosing:
            if locks and outer.folder not in locked_outer:
                locked_outer.add(outer.folder)
                locks.enter_context(outer.locked())
        # There may be too many nested outputs to hold all their locks. It is enough to test each
        # lock, because any later run on a nested output needs this output's lock too.
        for inner in nested if locks else []:
            with inner.locked():
                pass
        outputs.append(_Output(own, state, enclosing + nested))
    return outputs


def _states_of_files(outputs: list[_Output], shard: Shard | None) -> list[OutputState]:
    """Return the state of each of this run's output files, with that of its rejects."""
    kept, *rejects = [own.state.states_of(own.plan.files_of(shard), own.related) for own in outputs]
    if not rejects:
        return kept
    return [replace(state, rejects=other) for state, other in zip(kept, rejects[0], strict=True)]


def _review_folders(
    outputs: list[_Output], states: list[OutputState], scorer: Scorer, options: Options
) -> list[OutputFolder]:
    folders = []
    for number, (plan, state, related) in enumerate(outputs):
        planned = [own.outputs[number] for own in states]
        is_rejects = number > 0
        folders.append(
            OutputFolder(plan, state, related, planned, scorer.identity, options, is_rejects)
        )
    if len(folders) > 1:
        folders[0].others.compare_with_rejects(folders[1].others)
    return folders


def _add_to_other_backlogs(
    outputs: list[_Output], pending: list[Pending], shard: Shard | None
) -> None:
    """List the pending files in the backlog of each folder whose `_SUCCESS` another run writes.

    Those are the related folders and, if this run is a shard, its own output folders too.
    """
    folders = [folder for output in outputs for folder in output.related]
    for output in outputs if shard else []:
        withdraw_success(output.plan.output)
        folders.append(output.state)
    statuses = [(item.state, "new" if item.has_new_rows else "pending") for item in pending]
    add_to_backlogs(folders, statuses)


def _score(
    pending: list[Pending], plan: Plan, scorer: Scorer, model: ModelSources | None, options: Options
) -> list[FileResult]:
    if not pending:
        return []
    outputs = [own.files.output for item in pending for own in item.state.outputs]
    remove_drafts(outputs)  # An earlier run may have been killed.
    loaded = model if isinstance(model, Model) else None
    results = list(score_files(pending, scorer, loaded, options, len(plan.files) == 1))
    if options.ray:  # A worker may have been killed.
        remove_drafts(outputs)
    return results


def _finish_shard(results: list[FileResult], outputs: list[_Output], options: Options) -> None:
    """Sync the shard's output folders, and list its failures in the backlog for the last run."""
    scored = [own for r in results if r.status == "scored" for own in r.state.outputs]
    for folder in {place for own in scored for place in (own.folder, own.files.output.parent)}:
        folder.sync()
    failures = [(result.state, str(result.status)) for result in results if result.problem]
    add_to_backlogs([output.state for output in outputs], failures)
    if options.bad_rows and any(result.bad_rows for result in results):
        log.warning("The last run, without --shard, writes the bad rows to %s.", options.bad_rows)


def _finish(
    results: list[FileResult],
    folders: list[OutputFolder],
    plan: Plan,
    scorer: Scorer,
    options: Options,
) -> str | None:
    """Prune, write the bad rows and close the output. Return any reason to fail the run."""
    refusal = _why_nothing_scored(results, scorer)
    if refusal:  # A later run on other partitions must not count these files as finished.
        results = [result._replace(status="gated", problem=refusal) for result in results]
    if not folders:
        write_bad_rows_file(plan, options, results, [])
        if results[0].status == "scored":
            for state in results[0].state.outputs:
                state.sync()
        return refusal

    for folder in folders if options.prune else []:
        folder.prune(results)
    write_bad_rows_file(plan, options, results, folders[0].others.outputs)
    close_folders(plan, folders, results)
    if options.prune and any(result.problem for result in results):
        return refusal  # Old outputs remain only because files failed, so do not advise --prune.
    return refusal or next(filter(None, (folder.refusal() for folder in folders)), None)


def _why_nothing_scored(results: list[FileResult], scorer: Scorer) -> str | None:
    if any(result.problem for result in results):
        return None
    counts = Counts.total([result.counts for result in results])
    bad_rows = sum(result.bad_rows for result in results)
    return counts.why_nothing_scored(scorer, bad_rows, "the input")


def _failure(summary: Summary, files: int, refusal: str | None) -> ScoreError:
    count = len(summary.problems)
    problems = [item["problem"] for item in summary.problems[:SHOWN_PROBLEMS]]
    if count > SHOWN_PROBLEMS:
        problems.append(f"The JSON summary lists {count - SHOWN_PROBLEMS:,} more under 'problems'.")
    if problems and files > 1:
        problems.append(
            f"{count:,} of {files:,} files are not up to date, so there is no _SUCCESS."
        )
    kind = GateError if problems and not summary.files["failed"] else ScoreError
    if refusal:
        problems.append(refusal)
    error = kind("\n".join(problems))
    error.summary = summary
    return error
