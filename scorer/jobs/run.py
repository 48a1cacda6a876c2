"""A run from start to end."""

import logging
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from scorer.compute.parallel import ordered_map
from scorer.compute.progress import progress_bar
from scorer.errors import GateError, ScoreError, UsageError
from scorer.jobs.bad_rows import BadRows
from scorer.jobs.counts import Counts
from scorer.jobs.options import Options
from scorer.jobs.plan import Plan, find_inputs, is_many, lies_in, make_plan, real_address
from scorer.jobs.review import Pending, review
from scorer.jobs.state import Ledger, State
from scorer.jobs.stream import Show
from scorer.jobs.summary import Summary
from scorer.jobs.worker import Result, Worker, check_something_scored
from scorer.model.file import ModelFile, Name, open_model
from scorer.model.loaded import Model, file_of
from scorer.storage.places import Local, PipedIn, PipedOut, Place, place_of

log = logging.getLogger(__name__)

SMALL_FILE = 2**21  # bytes; such files are shared out among the threads whole


def run(
    source: Name | Sequence[Name],
    output: Name | None = None,
    *,
    model: Model | Name | None = None,
    **options: Any,
) -> Summary:
    """Score files, folders or globs. The keywords are those of `score run`: see `Options`.

    A failure raises `ScoreError`, with a `summary` if the run got as far as its files.
    """
    started, chosen = time.perf_counter(), Options(**options)
    sources = [source] if isinstance(source, str | os.PathLike) else source
    with tempfile.TemporaryDirectory() as scratch:
        inputs = find_inputs([os.fspath(name) for name in sources], Path(scratch))
        if is_many(inputs) and model is None and "SCORE_MODEL" not in os.environ:
            raise UsageError(
                "Many files need a named model; give -m (-m sentiment for the built-in one) or "
                "set SCORE_MODEL."
            )
        plan = make_plan(inputs, None if output is None else os.fspath(output), chosen.format)
        piped = isinstance(plan.output, PipedOut)
        if chosen.ray and (piped or isinstance(plan.tasks[0].source, PipedIn)):
            raise UsageError("--ray cannot use a pipe; name files that every node can reach.")
        _spare_inputs(plan, chosen)
        loaded = model if isinstance(model, Model) else None
        file = model.file if isinstance(model, Model) else open_model(model)
        file = file.escalating(file_of(chosen.escalate), chosen.below)
        if chosen.max_drift is not None and not file.manifest.training:
            raise UsageError(
                f"{file.name} was imported, so it has no training data to compare with; "
                "leave out --max-drift."
            )
        state = State(Local(Path(scratch, "out")) if piped else plan.output, plan.is_folder)
        with nullcontext() if chosen.dry_run else state.locked():
            job = _Job(plan, state, file, loaded, chosen)
            results, pending, orphans = job.carry_out()
    summary = Summary.of(
        results,
        file,
        time.perf_counter() - started,
        output=str(plan.output),
        orphans=[str(plan.output / ledger.name) for ledger in orphans],
        pending=[{"input": str(p.ledger.task.source), "reason": p.reason} for p in pending],
    )
    if summary.problems:
        raise _failure(summary, len(plan.tasks))
    return summary


def _spare_inputs(plan: Plan, options: Options) -> None:
    written = [task.output for task in plan.tasks] + [
        place_of(options.bad_rows or plan.output.address)
    ]
    if options.join and real_address(place_of(options.join)) in map(real_address, written):
        raise ScoreError(f"The output would replace the input {options.join}; name another.")


class _Job:
    def __init__(
        self, plan: Plan, state: State, file: ModelFile, model: Model | None, options: Options
    ) -> None:
        self.plan, self.file, self.model, self.options = plan, file, model, options
        self.state, self.ledgers = state, [state.ledger(task) for task in plan.tasks]
        self.success = plan.output / "_SUCCESS" if plan.is_folder else None

    def carry_out(self) -> tuple[list[Result], list[Pending], list[Ledger]]:
        """Return each file's result, what a dry run would score, and outputs without an input."""
        options = self.options
        bad_rows = options.bad_rows and BadRows(
            place_of(options.bad_rows), self.plan, options.overwrite
        )
        results, pending = review(self.ledgers, self.file, options)
        orphans = self._orphans()
        if options.dry_run:
            return results, pending, orphans

        unsettled = pending or any(result.problem for result in results)
        if self.success and (unsettled or (orphans and options.prune)):
            self.success.delete()
        if pending:
            _remove_drafts(pending)  # of a run that was killed
            results += self._score(pending)
            _remove_drafts(pending)  # of a worker that was
        for ledger in orphans if options.prune else []:
            ledger.task.output.delete()
            ledger.forget()
        if isinstance(bad_rows, BadRows):
            earlier = self.state.other_ledgers(self.ledgers) if self.plan.is_folder else []
            bad_rows.gather(results, earlier)
        if not any(result.problem for result in results):
            counts = Counts.total([result.counts for result in results])
            check_something_scored(counts, sum(r.bad_rows for r in results), "the input")
            if self.success and self.success.signature() is None:
                with self.success.published():
                    pass
        return results, [], orphans

    def _orphans(self) -> list[Ledger]:
        """Find outputs whose input is gone, or is now written under another name."""
        sources = {task.source.address for task in self.plan.tasks}

        def is_stale(source: Place) -> bool:
            searched = any(lies_in(source, root) for root in self.plan.roots)
            return source.address in sources or (searched and source.signature() is None)

        orphans = [
            ledger
            for ledger in (self.state.other_ledgers(self.ledgers) if self.plan.is_folder else [])
            if is_stale(ledger.task.source) and ledger.receipt()
        ]
        deletes = self.options.prune and not self.options.dry_run
        for ledger in orphans:
            action = "deleting it" if deletes else "--prune deletes it"
            log.warning(
                "The input of %s is gone, or has another output now; %s.",
                self.plan.output / ledger.name,
                action,
            )
        return orphans

    def _score(self, pending: list[Pending]) -> Iterator[Result]:
        options, alone = self.options, len(self.ledgers) == 1
        sizes = {item.ledger.name: item.size + 1 for item in pending}
        done, rows = 0, 0
        with progress_bar("Scoring", options.progress) as bar:

            def show(size: float, more_rows: int) -> None:
                bar((done + size) / total, f"{rows + more_rows:,} rows")

            total = sum(sizes.values())
            if options.ray:
                from scorer.jobs.cluster import score_on_cluster

                largest_first = [item.ledger for item in sorted(pending, key=lambda p: -p.size)]
                results = score_on_cluster(largest_first, self.file, options, alone)
            else:
                model = self.model or Model(self.file, options.device, options.threads)
                if model.file is not self.file:  # a loaded model, with `escalate`
                    model = Model(self.file, *model.settings)
                results = _score_here(pending, Worker(model, options, alone), show)
            for result in results:
                done, rows = done + sizes[result.ledger.name], rows + result.counts.rows
                show(0, 0)
                yield result


def _remove_drafts(pending: list[Pending]) -> None:
    names = defaultdict(list)
    for item in pending:
        names[item.ledger.task.output.parent].append(item.ledger.task.output.name)
    for folder, inside in names.items():
        folder.remove_drafts(inside)


def _score_here(pending: list[Pending], worker: Worker, show: Show) -> Iterator[Result]:
    threads = worker.options.threads or worker.model.threads
    small = [item for item in pending if item.size < SMALL_FILE and len(pending) >= 2 * threads]
    try:
        yield from ordered_map(
            lambda item: worker.score(item.ledger, 1), small, threads if small else 1
        )
    except BaseException:
        worker.stopped = True
        raise

    def scaled(size: int, share: float, rows: int) -> None:
        show(share * size, rows)

    for ledger, _, size in pending:
        if not small or size >= SMALL_FILE:
            yield worker.score(ledger, threads, partial(scaled, size))


def _failure(summary: Summary, files: int) -> ScoreError:
    problems = [item["problem"] for item in summary.problems]
    if files > 1:
        problems.append(
            f"{len(problems):,} of {files:,} files are not up to date, so there is no _SUCCESS."
        )
    error = (ScoreError if summary.files["failed"] else GateError)("\n".join(problems))
    error.summary = summary
    return error
