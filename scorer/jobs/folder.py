"""Keep `_SUCCESS` true: every file that score wrote below it is current, and appears once.

The marker also covers the outputs that a run was not given, which `OtherOutputs` reviews.

The order of the steps is what keeps it true after a kill or a power cut. `_SUCCESS` is deleted
before anything changes, and the backlog then lists what is about to change. An old output is
deleted only once its replacement is on the disk, and `_SUCCESS` is written last.

With --rejects there are two output folders. Either both get the marker, or neither does.
"""

import logging
import os
import posixpath

from scorer.errors import listing
from scorer.jobs.lock import SUCCESS, partner_of, store_partner, withdraw_success
from scorer.jobs.options import Options
from scorer.jobs.other_outputs import Orphan, OtherOutputs, input_addresses
from scorer.jobs.plan import Plan
from scorer.jobs.result import FileResult
from scorer.jobs.review import Pending
from scorer.jobs.state import Backlog, OutputState, StateFolder, folders_holding
from scorer.storage.places import (
    Local,
    Signature,
    folders_above,
    is_below,
    real_address,
    remove_drafts,
)

log = logging.getLogger(__name__)


class OutputFolder:
    """An output folder during one run, which calls `begin`, `prune` and `close_folders`."""

    def __init__(
        self,
        plan: Plan,
        state: StateFolder,
        related: list[StateFolder],
        planned: list[OutputState],
        model: str,
        options: Options,
        is_rejects: bool,
    ) -> None:
        """Review the files that are in the folder but not `planned`, and change nothing.

        `related` has the state of other runs' outputs that hold this folder or lie inside it.
        """
        self._plan = plan
        self._state = state
        self._related = related
        self._planned = planned
        self._options = options
        self._is_rejects = is_rejects
        self.others = OtherOutputs(plan, state, related, planned, model, options, is_rejects)
        self._backlog = self.others.backlog  # This always matches the stored backlog.
        self._orphans = self.others.orphans  # Those that are not yet pruned.
        # The orphans whose rows may be in a newer output too.
        self._doubled = {state.real_output_of(name) for name in self._backlog.doubled}
        # The signature of the previous `_SUCCESS`, or None if this run changes anything.
        self._previous_success: Signature | None = None

    def _own(self, state: OutputState) -> OutputState:
        """Return the one of an input's outputs that is in this folder."""
        return state.rejects if self._is_rejects and state.rejects else state

    def begin(
        self, settled: list[FileResult], pending: list[Pending], previous_success: Signature | None
    ) -> None:
        """Withdraw `_SUCCESS`, and store in the backlog what is about to change.

        `settled` has the results of the files that need no scoring.
        """
        previous_success = withdraw_success(self._plan.output) or previous_success
        earlier = self._backlog.unfinished
        self._previous_success = None if pending or earlier else previous_success
        if earlier:  # That run may have been killed.
            remove_drafts(self._plan.output / name for name in earlier)
            self._state.folder.remove_drafts(None)

        new_outputs = [self._own(item.state) for item in pending if item.has_new_rows]
        new_outputs += [
            self._state.state_named(name, location)
            for name, (location, status) in earlier.items()
            if status == "new"
        ]
        if self._orphans and not (previous_success or self._state.receipt_keys()):
            # Only runs on nested outputs have written here. It is unknown which of their files came
            # after the orphans, so all of them count as new.
            orphans = {orphan.state.real_output for orphan in self._orphans}
            new_outputs += self._planned
            new_outputs += [
                state for state in self.others.outputs if state.real_output not in orphans
            ]
        self._note_possible_duplicates(new_outputs)
        if self.others.blockers or self.refusal() or any(result.problem for result in settled):
            self._withdraw_related(self._planned)
        self._store_backlog(settled, pending)

    def _note_possible_duplicates(self, new_outputs: list[OutputState]) -> None:
        """Note the orphans whose rows may have come back in a new or changed input.

        Other orphans are taken to have expired, as the old partitions of a nightly job do.
        """
        gone = [orphan for orphan in self._orphans if not orphan.replacement]
        if self._options.keep_orphans:
            self._doubled.clear()
        elif gone and new_outputs:
            output_folders = {posixpath.dirname(state.real_output) for state in new_outputs}
            input_folders = set(map(posixpath.dirname, input_addresses(new_outputs)))
            signatures = self.others.signatures([state.files.source for state in new_outputs])
            # A file that is moved keeps its size and modification time, or in S3 its ETag.
            moved = {tuple(signature[:2]) for signature in signatures.values() if signature}
            gone_inputs = input_addresses(orphan.state for orphan in gone)
            for orphan, address in zip(gone, gone_inputs, strict=True):
                signature = orphan.receipt.signature or []
                if (
                    orphan.can_prune
                    or posixpath.dirname(orphan.state.real_output) in output_folders
                    or posixpath.dirname(address) in input_folders
                    or (orphan.receipt.counts.rows and tuple(signature[:2]) in moved)
                ):
                    self._doubled.add(orphan.state.real_output)
        self._doubled |= {orphan.state.real_output for orphan in gone if orphan.is_dropped}

    def prune(self, results: list[FileResult]) -> None:
        """Delete the orphans, except those whose rows may belong to a file that failed."""
        failed = {self._own(result.state).real_output for result in results if result.problem}
        deleted, kept = [], []
        for orphan in self._orphans:
            if orphan.replacement:
                is_safe = orphan.replacement.real_output not in failed
            else:
                is_safe = orphan.can_prune and not failed
            if is_safe:
                deleted.append(orphan.state)
            else:
                kept.append(orphan)
        if deleted:
            self._previous_success = None
            self._withdraw_related(deleted)
            self._sync(self._planned)
            for state in deleted:
                output = state.files.output
                log.warning("Deleting %s, whose input is gone or has another output.", output)
                output.delete()
            self._sync(deleted)
        for state in deleted + self.others.unused_receipts:
            state.forget()
        self._orphans = kept
        folders = {(self._plan.output / name).parent for name in self._state.output_files()}
        for folder in (self._state.folder, *folders):
            folder.remove_drafts(None)

    def finish(self, results: list[FileResult], is_complete: bool) -> None:
        """Sync the outputs, and store the files that are still unfinished in the backlog."""
        if not is_complete:
            self._withdraw_related(self._planned)
        if not self._previous_success:
            # A killed run may have published files that this one skipped, so all are synced.
            self._sync(self._planned + self.others.outputs)
        self._store_backlog(results, [])

    def write_success(self) -> None:
        success = self._plan.output / SUCCESS
        self._plan.output.remove_drafts([SUCCESS])
        with success.published():
            pass
        if self._previous_success and isinstance(success, Local):
            # Nothing changed, so tools such as make must not see a newer marker.
            modified = int(self._previous_success[1])
            os.utime(success.path, ns=(modified, modified))
        self._plan.output.sync()

    def _store_backlog(self, results: list[FileResult], pending: list[Pending]) -> None:
        entries = [(result.state, str(result.status)) for result in results if result.problem]
        entries += [(item.state, "pending") for item in pending]
        name_of = self._state.name_of
        unfinished = dict(self.others.unfinished)
        for state, status in entries:
            own = self._own(state)
            unfinished[name_of(own.real_output)] = (own.location, status)
        doubled = self._doubled & {orphan.state.real_output for orphan in self._orphans}
        backlog = Backlog(unfinished, set(map(name_of, doubled)))
        if backlog != self._backlog:
            # The backlog names inputs, so it is as private as the folders that list them.
            folders = {files.source.parent for files in self._plan.files}
            first_input = [files.source for files in self._plan.files[:1]]
            self._state.store_backlog(backlog, [*self._plan.roots, *folders, *first_input])
            self._backlog = backlog

    def _withdraw_related(self, outputs: list[OutputState]) -> None:
        for folder in folders_holding(outputs, self._related):
            withdraw_success(folder.output)

    def _sync(self, outputs: list[OutputState]) -> None:
        """Sync the state, and each folder from these outputs up to the output folder's parent."""
        top = self._plan.output.parent
        folders = {self._state.folder, top, *(state.folder for state in outputs)}
        for folder in {state.files.output.parent for state in outputs}:
            above = [folder, *folders_above(folder)]
            folders.update(place for place in above if is_below(place.address, top.address))
        for folder in folders:
            folder.sync()

    def refusal(self) -> str | None:
        """Return a message if some rows are stale, or may be in two outputs."""
        folder = self._plan.output
        if replaced := [orphan for orphan in self._orphans if orphan.replacement]:
            return (
                f"{folder} holds rows twice, because the inputs of {_listing(replaced, 3)} now "
                "have other outputs; pass --prune to delete the old ones (--keep-orphans keeps "
                "only outputs whose input is gone)."
            )
        suspects = self._doubled | self.others.doubled_in_related
        doubled = [orphan for orphan in self._orphans if orphan.state.real_output in suspects]
        if dropped := [orphan for orphan in doubled if orphan.is_dropped]:
            can_prune = all(orphan.can_prune for orphan in dropped)
            first_step = "" if can_prune else "name that whole table and "
            return (
                f"{folder} holds rows that their table has deleted or rewritten, in "
                f"{_listing(dropped, 3)}; {first_step}pass --prune to delete those outputs."
            )
        if doubled:
            can_prune = all(orphan.can_prune for orphan in doubled)
            first_step = "" if can_prune else "name their folder and pass "
            return (
                f"{folder} may hold rows twice, because there are new inputs and those of "
                f"{_listing(doubled, 3)} are gone; pass --keep-orphans if old inputs expire, or "
                f"{first_step}--prune if they were renamed."
            )
        return None

    def warn(self) -> None:
        """Name the orphans that remain, and the files that withhold `_SUCCESS`."""
        orphans = [orphan for orphan in self._orphans if orphan.can_prune]
        if orphans and not self._options.keep_orphans:
            log.warning(
                "The input of %s is gone, or has another output now; --prune deletes it.",
                _listing(orphans, 5),
            )
        if blockers := sorted(self.others.blockers.items()):
            named = ", ".join(f"{name} ({reason})" for name, reason in blockers[:5])
            more = f" and {len(blockers) - 5:,} more" if len(blockers) > 5 else ""
            log.warning(
                "%s gets no _SUCCESS because of %s%s; score those inputs too, or delete their "
                "outputs.",
                self._plan.output,
                named,
                more,
            )


def close_folders(plan: Plan, folders: list[OutputFolder], results: list[FileResult]) -> None:
    """Write `_SUCCESS` in the output folder and in that of the rejects, if all is in order."""
    is_complete = not any(result.problem for result in results)
    is_complete &= not any(folder.others.blockers or folder.refusal() for folder in folders)
    for folder in folders:
        folder.finish(results, is_complete)
    if not is_complete:
        return
    rejects = plan.rejects.output if plan.rejects else None
    earlier = partner_of(plan.output)
    if earlier and not (rejects and real_address(rejects) == real_address(earlier)):
        log.warning(
            "%s went with %s in earlier runs and is not kept up to date, so it has no _SUCCESS.",
            earlier,
            plan.output,
        )
    store_partner(plan.output, rejects)
    if rejects:
        store_partner(rejects, plan.output)
    for folder in reversed(folders):  # So the output's marker implies that of the rejects.
        folder.write_success()


def add_to_backlogs(folders: list[StateFolder], statuses: list[tuple[OutputState, str]]) -> None:
    """List unfinished files in the backlogs of folders whose `_SUCCESS` a later run will write.

    That run needs to know which files failed, and which inputs were new, since a new input may
    repeat an orphan's rows. A folder that holds any of the files loses its `_SUCCESS`.
    """
    status_of = {own.real_output: status for state, status in statuses for own in state.outputs}
    all_outputs = [own for state, _ in statuses for own in state.outputs]
    for folder, outputs in folders_holding(all_outputs, folders).items():
        if not folder.is_folder:
            continue
        withdraw_success(folder.output)
        backlog = folder.backlog()
        for state in outputs:
            name = folder.name_of(state.real_output)
            backlog.add(name, state.location, status_of[state.real_output])
        input_folders = {state.files.source.parent for state in outputs}
        folder.store_backlog(backlog, [*input_folders, outputs[0].files.source])


def _listing(orphans: list[Orphan], most: int) -> str:
    return listing((orphan.state.files.output for orphan in orphans), most)
