"""The steps of a run, in order: plan, lock, review, score, and close the output folder."""

import os
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from scorer.errors import GateError, ScoreError, UsageError
from scorer.jobs.bad_rows import check_bad_rows_file, write_bad_rows_file
from scorer.jobs.counts import Counts
from scorer.jobs.dispatch import score_files
from scorer.jobs.folder import OutputFolder, notify_related_folders
from scorer.jobs.options import Options
from scorer.jobs.plan import Plan, find_inputs, make_plan
from scorer.jobs.result import FileResult
from scorer.jobs.review import Pending, review
from scorer.jobs.state import StateFolder
from scorer.jobs.summary import Summary, summarize
from scorer.model.loaded import Model, ModelSources, open_scorer
from scorer.model.scorers import Scorer
from scorer.storage.places import (
    Local,
    PipedIn,
    PipedOut,
    Signature,
    place_of,
    real_addresses,
    remove_drafts,
)
from scorer.tables.dataset import Names, is_many, list_names, refuse_idle_options

SHOWN_PROBLEMS = 20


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
        state, related = _open_state(plan, Path(scratch), None if options.dry_run else locks)
        check_bad_rows_file(plan, options)
        outputs = state.states_of(plan.files, related)
        results, pending = review(outputs, scorer, options)
        folder = None
        if plan.is_folder:
            folder = OutputFolder(plan, state, related, outputs, scorer.identity, options)

        refusal = None
        if not options.dry_run:
            # Store what is about to change, and then score and publish each pending file.
            if folder:
                folder.begin(results, pending, previous_success)
            notify_related_folders(related, pending)
            results += _score(pending, plan, scorer, model, options)
            refusal = _finish(results, folder, plan, scorer, options)
        if folder:
            folder.warn()

    planned = pending if options.dry_run else []
    summary = summarize(plan.output, results, planned, folder, scorer, started)
    if summary.problems or refusal:
        raise _failure(summary, len(plan.files), refusal)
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
    plan = make_plan(inputs, output, options.format)
    has_pipe = isinstance(plan.output, PipedOut) or isinstance(inputs.found[0].root, PipedIn)
    if options.ray and has_pipe:
        raise UsageError("--ray cannot use a pipe; name files that every node can reach.")
    if options.reading.join:
        written = [pair.output for pair in plan.files]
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
    if not plan.is_folder and (options.prune or options.keep_orphans):
        flag = "--prune" if options.prune else "--keep-orphans"
        raise UsageError(
            f"{flag} applies to an output folder, and this output is one file; leave it out."
        )
    for member in scorer.members.values():
        if options.max_drift is not None and not member.manifest.statistics:
            raise UsageError(
                f"{member.name} was imported, so it has no training data to compare with; "
                "leave out --max-drift."
            )


def _open_state(
    plan: Plan, scratch: Path, locks: ExitStack | None
) -> tuple[StateFolder, list[StateFolder]]:
    """Return the output's state, and that of other runs' outputs around it or inside it."""
    if isinstance(plan.output, PipedOut):  # A pipe's state lasts only as long as the run.
        return StateFolder(Local(scratch / "out"), is_folder=False), []
    state = StateFolder(plan.output, plan.is_folder)
    if locks is None:
        return state, state.enclosing() + state.nested()

    locks.enter_context(state.locked())
    enclosing, nested = state.enclosing(), state.nested()
    for outer in enclosing:
        locks.enter_context(outer.locked())
    # There may be too many inner locks to hold. Testing them is enough, because a run that
    # starts on an inner output from now on needs this output's lock too.
    for inner in nested:
        with inner.locked():
            pass
    return state, enclosing + nested


def _score(
    pending: list[Pending], plan: Plan, scorer: Scorer, model: ModelSources | None, options: Options
) -> list[FileResult]:
    if not pending:
        return []
    outputs = [item.state.files.output for item in pending]
    remove_drafts(outputs)  # An earlier run may have been killed.
    loaded = model if isinstance(model, Model) else None
    results = list(score_files(pending, scorer, loaded, options, len(plan.files) == 1))
    if options.ray:  # A worker may have been killed.
        remove_drafts(outputs)
    return results


def _finish(
    results: list[FileResult],
    folder: OutputFolder | None,
    plan: Plan,
    scorer: Scorer,
    options: Options,
) -> str | None:
    """Prune, write the bad rows and close the output. Return any reason to fail the run."""
    refusal = _why_nothing_scored(results, scorer)
    if refusal:  # Later runs over other partitions must not take these files for good ones.
        results = [result._replace(status="gated", problem=refusal) for result in results]
    if folder is None:
        write_bad_rows_file(plan, options, results, [])
        if results[0].status == "scored":
            results[0].state.sync()
        return refusal

    if options.prune:
        folder.prune(results)
    write_bad_rows_file(plan, options, results, folder.other_outputs)
    folder.close(results)
    if options.prune and any(result.problem for result in results):
        return refusal  # The failed files are why old outputs remain, so do not advise --prune.
    return refusal or folder.refusal()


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
