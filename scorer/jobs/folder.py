"""Keep `_SUCCESS` true: every file below it is current, and appears once.

The order of the steps is what makes this hold after a kill or a power cut. `_SUCCESS` goes before
anything changes, and the backlog then says what is about to change. An old output is deleted only
once its replacement is on the disk, and `_SUCCESS` comes back last.
"""

import logging
import posixpath
from collections.abc import Iterable
from itertools import compress

from scorer.errors import listing
from scorer.jobs.options import Options
from scorer.jobs.plan import Plan
from scorer.jobs.result import FileResult
from scorer.jobs.review import Pending
from scorer.jobs.state import Backlog, OutputState, StateFolder, Unfinished
from scorer.jobs.success import SUCCESS, withdraw_success
from scorer.jobs.survey import Survey
from scorer.storage.places import folders_above, is_below, real_addresses
from scorer.storage.places import remove_drafts as remove_drafts  # TEMPORARY

log = logging.getLogger(__name__)


class OutputFolder:
    def __init__(
        self,
        plan: Plan,
        state: StateFolder,
        related: list[StateFolder],
        others: Survey,
        options: Options,
    ) -> None:
        self._plan = plan
        self._state = state
        # The `_SUCCESS` of another run's folder matters only if one of these files lies in it.
        outputs = real_addresses(files.output for files in plan.files) if related else []
        outputs += [state.real_output for state in others.gone if options.prune]
        addresses = real_addresses(folder.output for folder in related)
        self._related = [
            folder
            for folder, address in zip(related, addresses, strict=True)
            if any(is_below(output, address) for output in outputs)
        ]
        self._others = others
        self._options = options
        self._backlog = state.backlog()
        # Pruning takes outputs off these two lists.
        self._gone = others.gone
        self._replaced = others.replaced
        # An input outside the folders and globs may only be unmounted, so it is never pruned.
        is_covered = plan.inputs.would_find([state.files.source for state in others.gone])
        self._prunable = list(compress(others.gone, is_covered))
        self.orphans = self._orphans()
        successors = [] if options.keep_orphans else others.successors
        suspects = dict.fromkeys(map(str, successors), "it may have replaced an input that is gone")
        # These are the files of other runs that withhold `_SUCCESS`, each with the reason.
        self.obstacles = sorted((suspects | others.obstacles).items())

    def begin(self, settled: list[FileResult], pending: list[Pending]) -> None:
        """Withdraw `_SUCCESS` if it may not hold, and store what is about to happen."""
        earlier = self._backlog
        unfinished = self._open_files(settled)
        for item in pending:
            unfinished[item.state.name] = Unfinished(item.state.location, "pending")
        backlog = Backlog(unfinished, self._doubled(pending))
        changes = bool(pending or (self.orphans and self._options.prune))
        if changes or self.obstacles or self._replaced or backlog.unfinished or backlog.doubled:
            withdraw_success([self._state, *self._related])
        if earlier.unfinished:  # That run may have been killed.
            remove_drafts(self._plan.output / name for name in earlier.unfinished)
            self._state.folder.remove_drafts(None)
        self._keep(backlog)

    def prune(self, results: list[FileResult]) -> None:
        """Delete each orphan whose rows cannot be waiting in a file that failed."""
        failed = {result.state.name for result in results if result.problem}
        doomed = [old for old, new in self._replaced if new.name not in failed]
        if not failed:
            doomed += self._prunable
        if doomed:
            self._sync(result.state for result in results)
        for state in doomed:
            log.warning("Deleting %s, whose input is gone or has another output.", _name(state))
            state.files.output.delete()
        self._sync(doomed)
        for state in doomed + self._others.leftovers:
            state.forget()
        deleted = {state.real_output for state in doomed}
        self._replaced = [pair for pair in self._replaced if pair[0].real_output not in deleted]
        self._gone = [state for state in self._gone if state.real_output not in deleted]
        self._prunable = [state for state in self._prunable if state.real_output not in deleted]
        folders = {(self._plan.output / name).parent for name in self._state.output_files()}
        for folder in (self._state.folder, *folders):
            folder.remove_drafts(None)

    def finish(self, results: list[FileResult]) -> None:
        """Store what is still open, and write `_SUCCESS` if nothing is."""
        success = self._plan.output / SUCCESS
        backlog = Backlog(self._open_files(results), self._doubled([]))
        is_whole = not (backlog.unfinished or self.refusal() or self.obstacles)
        if not is_whole:
            withdraw_success([self._state, *self._related])
        elif success.signature() is not None:
            self._keep(backlog)
            return
        # A killed run may have published files that this one skipped, so all are synced.
        self._sync([*(result.state for result in results), *self._others.outputs])
        self._keep(backlog)
        if is_whole:
            self._plan.output.remove_drafts([SUCCESS])
            with success.published():
                pass
            self._plan.output.sync()

    def refusal(self) -> str | None:
        """Say which outputs may hold rows that another output holds too."""
        folder = self._plan.output
        if replaced := [_name(old) for old, _ in self._replaced]:
            return (
                f"{folder} holds rows twice, because the inputs of {listing(replaced, 3)} now have "
                "other outputs; pass --prune to delete the old ones (--keep-orphans keeps only "
                "outputs whose input is gone)."
            )
        doubled = self._doubled([])
        if names := [_name(state) for state in self._gone if state.name in doubled]:
            prunable = doubled <= {state.name for state in self._prunable}
            if doubled & self._others.dropped:
                return (
                    f"{folder} holds rows that the Delta table has deleted or rewritten, in "
                    f"{listing(names, 3)}; {'' if prunable else 'name the whole table and '}"
                    "pass --prune to delete those outputs."
                )
            return (
                f"{folder} may hold rows twice, because there are new inputs and those of "
                f"{listing(names, 3)} are gone; pass --keep-orphans if old inputs expire, or "
                f"{'' if prunable else 'name their folder and pass '}--prune if they were renamed."
            )
        return None

    def report(self) -> None:
        """Name the outputs that are left without an input, and what else withholds `_SUCCESS`."""
        orphans = self._orphans()
        if orphans and not self._options.keep_orphans:
            log.warning(
                "The input of %s is gone, or has another output now; --prune deletes it.",
                listing(map(_name, orphans), 5),
            )
        if obstacles := self.obstacles:
            named = ", ".join(f"{name} ({reason})" for name, reason in obstacles[:5])
            more = f" and {len(obstacles) - 5:,} more" if len(obstacles) > 5 else ""
            log.warning(
                "%s gets no _SUCCESS because of %s%s; score those inputs too, or delete their "
                "outputs.",
                self._plan.output,
                named,
                more,
            )

    def _orphans(self) -> list[OutputState]:
        return self._prunable + [old for old, _ in self._replaced]

    def _open_files(self, results: list[FileResult]) -> dict[str, Unfinished]:
        return self._others.unfinished | {
            result.state.name: Unfinished(result.state.location, result.status)
            for result in results
            if result.problem
        }

    def _doubled(self, pending: list[Pending]) -> set[str]:
        """Name the outputs without an input that new rows have arrived beside, now or earlier."""
        suspects = set(self._backlog.doubled)
        if arrivals := [item.state for item in pending if item.has_new_rows]:
            folders = {posixpath.dirname(state.real_output) for state in arrivals}
            suspects |= {state.name for state in self._prunable}
            suspects |= {
                state.name
                for state in self._gone
                if posixpath.dirname(state.real_output) in folders
            }
        if self._options.keep_orphans:
            suspects = set()
        return (suspects | self._others.dropped) & {state.name for state in self._gone}

    def _keep(self, backlog: Backlog) -> None:
        if backlog != self._backlog:
            # The backlog names inputs, so it is as private as the folders that list them.
            folders = {files.source.parent for files in self._plan.files}
            self._state.folder.remove_drafts(["backlog"])
            first_input = [files.source for files in self._plan.files[:1]]
            self._state.keep_backlog(backlog, [*self._plan.roots, *folders, *first_input])
        self._backlog = backlog

    def _sync(self, states: Iterable[OutputState]) -> None:
        """Sync the state, and each folder from these outputs up to the output folder's parent."""
        top = self._plan.output.parent
        folders = {self._state.folder, top}
        for folder in {state.files.output.parent for state in states}:
            above = [folder, *folders_above(folder)]
            folders.update(place for place in above if is_below(place.address, top.address))
        for folder in folders:
            folder.sync()


def _name(state: OutputState) -> str:
    return str(state.files.output)
