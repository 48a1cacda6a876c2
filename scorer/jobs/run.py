"""A run from start to end."""

import os
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

# Numba is imported first, while the stack is shallow. CPython maps and unmaps memory for each call
# that crosses a block of its frame stack, and at the depth of the imports below, a hot loop in
# Numba's own import does that for 0.15 s.
import numba  # noqa: F401

from scorer.errors import GateError, ScoreError, UsageError
from scorer.jobs.job import Job
from scorer.jobs.options import Options
from scorer.jobs.plan import Plan, find_inputs, make_plan
from scorer.jobs.state import StateFolder
from scorer.jobs.success import no_success_after_failure
from scorer.jobs.summary import Summary
from scorer.model.file import Name
from scorer.model.loaded import Model, ModelSources, open_scorer
from scorer.model.scorers import Scorer
from scorer.storage.places import Local, PipedIn, PipedOut, place_of, real_addresses
from scorer.tables.dataset import is_many, list_names, refuse_idle_options

SHOWN_PROBLEMS = 20


def run(
    source: Name | Sequence[Name],
    output: Name | None = None,
    *,
    model: ModelSources | None = None,
    **keywords: Any,
) -> Summary:
    """Score files, folders or globs. The keywords are the options of `score run`.

    `model` may be a list of models, or a dict of them by name, to score with all in one pass.
    A failure raises `ScoreError`, with a `summary` if the run got as far as its files.
    """
    started = time.perf_counter()
    with (
        no_success_after_failure(output, keywords.get("dry_run", False)),
        tempfile.TemporaryDirectory() as scratch,
        ExitStack() as locks,
    ):
        options, model_keywords = Options.split(keywords)
        plan = _plan(source, output, options, Path(scratch), has_model=model is not None)
        scorer = open_scorer(model, **model_keywords)
        _check_options(options, plan, scorer)
        if isinstance(plan.output, PipedOut):  # Its state lasts only as long as the run.
            state, related = StateFolder(Local(Path(scratch, "out")), is_folder=False), []
        else:
            state = StateFolder(plan.output, plan.is_folder)
            related = state.enclosing() + state.nested()
        if not options.dry_run:
            for folder in (state, *related):
                locks.enter_context(folder.locked())
        job = Job(plan, state, related, scorer, options)
        loaded = model if isinstance(model, Model) else None
        refusal = None if options.dry_run else job.carry_out(loaded)
        job.report()
    summary = job.summary(time.perf_counter() - started)
    if summary.problems or refusal:
        raise _failure(summary, len(plan.files), refusal)
    return summary


def _plan(
    source: Name | Sequence[Name],
    output: Name | None,
    options: Options,
    scratch: Path,
    has_model: bool,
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
    plan = make_plan(inputs, None if output is None else os.fspath(output), options.format)
    has_pipe = isinstance(plan.output, PipedOut) or isinstance(inputs.found[0].root, PipedIn)
    if options.ray and has_pipe:
        raise UsageError("--ray cannot use a pipe; name files that every node can reach.")
    _spare_joined_files(plan, options)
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


def _spare_joined_files(plan: Plan, options: Options) -> None:
    if not options.reading.join:
        return
    written = [pair.output for pair in plan.files]
    if options.bad_rows:
        written.append(place_of(options.bad_rows))
    if set(real_addresses(options.joined_files)) & set(real_addresses(written)):
        raise ScoreError(
            f"The output would replace the input {options.reading.join}; name another."
        )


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
