"""Keep `_SUCCESS` true: every file that score wrote below it is current, and appears once.

The marker also covers the outputs that a run was not given, so those are reviewed here.

The order of the steps is what keeps it true after a kill or a power cut. `_SUCCESS` is deleted
before anything changes, and the backlog then lists what is about to change. An old output is
deleted only once its replacement is on the disk, and `_SUCCESS` is written last.

With --rejects there are two output folders. Either both get the marker, or neither does.
"""

import logging
import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import NamedTuple

from scorer.compute.parallel import ordered_map
from scorer.errors import ScoreError, explain_os_error, listing
from scorer.jobs.lock import SUCCESS, partner_of, store_partner, withdraw_success
from scorer.jobs.options import Options
from scorer.jobs.plan import Plan
from scorer.jobs.receipt import Receipt
from scorer.jobs.result import FileResult
from scorer.jobs.review import Pending
from scorer.jobs.state import Backlog, OutputState, StateFolder, folders_holding, key_of
from scorer.storage.inputs import dropped_files
from scorer.storage.listing import is_hidden
from scorer.storage.places import (
    Local,
    Place,
    Signature,
    folders_above,
    is_below,
    real_address,
    real_addresses,
    remove_drafts,
    threads_for,
)
from scorer.tables.extensions import known_name
from scorer.tables.formats import open_file
from scorer.tables.reader import ReadOptions, Request
from scorer.tables.recognition import is_passed_over
from scorer.tables.source import Source

log = logging.getLogger(__name__)

# Why a file in the backlog withholds `_SUCCESS`, by its status there.
UNFINISHED_REASONS = {
    "new": "an earlier run did not finish it",
    "pending": "an earlier run did not finish it",
    "failed": "it failed in an earlier run",
    "gated": "a gate stopped it in an earlier run",
}


class Orphan(NamedTuple):
    """An output whose input is gone, or is written to another output by this run."""

    state: OutputState
    receipt: Receipt
    # An input that this run's folders and globs would not find may just be on a disk that is not
    # mounted, so its output is never pruned.
    can_prune: bool
    replacement: OutputState | None = None  # The input's new output.
    is_dropped: bool = False  # The input belongs to a table whose log no longer lists it.


class OutputFolder:
    """An output folder during one run, which calls `begin`, `prune` and `close_folders`.

    Outputs are told apart by their real addresses, because a link may lead to the folder.
    """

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
        self._address = real_address(plan.output)
        self._backlog = state.backlog()
        # The marker's signature at the start, for as long as the run has changed nothing.
        self._previous_success: Signature | None = None
        # The orphans whose rows may be in a newer output too.
        self._doubled = {state.real_output_of(name) for name in self._backlog.doubled}
        # The same for a related folder. Only a run on that folder stores or clears these.
        self._doubled_in_related: set[str] = set()
        # The entries of the backlog that this run will not settle.
        self._unfinished: dict[str, tuple[str, str]] = {}
        # Receipts whose input and output are both gone.
        self._leftovers: list[OutputState] = []
        # The files that withhold `_SUCCESS` without failing this run, each with the reason.
        self.obstacles: dict[str, str] = {}

        others = self._others = self._read_receipts()
        self.other_outputs = [output for output, _ in others]
        self._find_outputs_without_receipts()
        self._orphans, self._current = self._review_inputs(others, model)
        self._review_backlogs(self._current)
        # These are reported in the summary, whether or not they are then pruned.
        self.orphans = [orphan.state for orphan in self._orphans if orphan.can_prune]

    # Reviewing the outputs of other runs

    def _read_receipts(self) -> list[tuple[OutputState, Receipt]]:
        """Return each output that is not planned, and that a receipt matches."""
        planned = {state.real_output for state in self._planned}
        planned_keys = defaultdict(set)
        for state in self._planned:
            planned_keys[state.folder].add(key_of(state.name))
        found: dict[str, tuple[OutputState, Receipt]] = {}
        for folder in (self._state, *self._related):
            for state, receipt in self._read_receipts_in(folder, planned_keys[folder.folder]):
                if state.real_output not in planned:
                    found.setdefault(state.real_output, (state, receipt))
        return list(found.values())

    def _read_receipts_in(
        self, folder: StateFolder, skipped_keys: set[str]
    ) -> list[tuple[OutputState, Receipt]]:
        damaged_keys = set()

        def read(key: str) -> tuple[OutputState, Receipt] | None:
            try:
                state = folder.state_at(key)
                if state is None:
                    damaged_keys.add(key)
                elif is_below(state.real_output, self._address):
                    if receipt := state.receipt():
                        # After a kill between two renames, this is the older of two receipts.
                        if receipt.location != state.location:
                            state = folder.state_named(state.name, receipt.location)
                        return state, receipt
                    if state.files.source.signature() is None:
                        self._leftovers.append(state)
            except (OSError, ScoreError) as error:
                self.obstacles[str(folder.folder / f"{key}.json")] = _cause_of(error)
            return None

        keys = [key for key in folder.receipt_keys() if key not in skipped_keys]
        found = list(filter(None, ordered_map(read, keys, threads_for([folder.folder]))))
        for name in folder.output_files() if damaged_keys else []:
            output = folder.output / name
            if key_of(name) in damaged_keys and is_below(real_address(output), self._address):
                self.obstacles[str(output)] = "its receipt is damaged"
        return found

    def _find_outputs_without_receipts(self) -> None:
        """An output that was edited, or whose state was lost, may hold rows that others hold.

        A user's own files may lie in the folder too, so only those with a prediction column count.
        """
        known = {state.real_output for state in self._planned + self.other_outputs}
        unknown = [
            self._plan.output / name
            for name in self._state.output_files()
            if f"{self._address}/{name}" not in known
            and known_name(name)
            and not any(map(is_hidden, name.split("/")))
        ]
        unknown = [place for place in unknown if real_address(place) not in known]
        verdicts = ordered_map(_has_predictions, unknown, threads_for(unknown))
        for place, has_predictions in zip(unknown, verdicts, strict=True):
            if has_predictions:
                self.obstacles.setdefault(str(place), "it has results, but no receipt matches it")

    def _review_inputs(
        self, others: list[tuple[OutputState, Receipt]], model: str
    ) -> tuple[list[Orphan], set[str]]:
        """Compare each output with its input. Return the orphans, and the current inputs."""
        if not others:
            return [], set()
        fingerprint = self._options.fingerprint()
        planned = dict(zip(_input_addresses(self._planned), self._planned, strict=True))
        inputs = [state.files.source for state, _ in others]
        addresses = real_addresses(inputs)
        output_counts = Counter(addresses)
        signatures = self._signatures(inputs)
        dropped = self._dropped(inputs)

        replaced, gone, current = [], [], set()
        for (state, receipt), address in zip(others, addresses, strict=True):
            source = state.files.source
            if address in planned:
                replaced.append(Orphan(state, receipt, True, replacement=planned[address]))
            elif receipt.signature is None or source not in signatures:
                continue  # It came from a pipe, or cannot be reached.
            elif source in dropped or signatures[source] is None:
                gone.append((state, receipt))
            elif change := receipt.change(signatures[source], model, fingerprint, self._is_rejects):
                self.obstacles[str(source)] = f"{change} since it was scored"
            elif output_counts[address] > 1:
                self.obstacles[str(source)] = "it has more than one output"
            else:
                current.add(address)

        covered = self._plan.inputs.would_find([state.files.source for state, _ in gone])
        orphans = [
            Orphan(state, receipt, can_prune, is_dropped=state.files.source in dropped)
            for (state, receipt), can_prune in zip(gone, covered, strict=True)
        ]
        for orphan, address in zip(orphans, _input_addresses(s for s, _ in gone), strict=True):
            if output_counts[address] > 1 and not self._will_prune(orphan):
                self.obstacles[str(orphan.state.files.output)] = "its input has another output too"
        self._find_possible_renames(orphans, scored={*planned, *addresses})
        return orphans + replaced, current

    def _will_prune(self, orphan: Orphan) -> bool:
        return orphan.can_prune and self._options.prune

    def _signatures(self, inputs: list[Place]) -> dict[Place, Signature | None]:
        """Return each input's signature. One that cannot be reached is an obstacle instead."""
        signatures = {}

        def read(place: Place) -> None:
            try:
                signatures[place] = place.signature()
            except OSError as error:
                self.obstacles[str(place)] = _cause_of(error)

        list(ordered_map(read, inputs, threads_for(inputs)))
        return signatures

    def _dropped(self, inputs: list[Place]) -> set[Place]:
        """Return the inputs that their table's log no longer lists."""
        try:
            return dropped_files(inputs) if inputs else set()
        except (OSError, ScoreError) as error:
            self.obstacles["an input of an earlier run"] = _cause_of(error)
            return set()

    def _find_possible_renames(self, orphans: list[Orphan], scored: set[str]) -> None:
        """Look for unscored files beside a gone input, in folders that this run does not read."""
        read_folders = {state.files.source.parent.address for state in self._planned}
        suffixes = defaultdict(set)
        for orphan in [] if self._options.keep_orphans else orphans:
            source = orphan.state.files.source
            is_read = source.parent.address in read_folders
            if not (is_read or orphan.is_dropped or self._will_prune(orphan)):
                suffixes[source.parent].add(PurePosixPath(source.name).suffix)
        places = [
            folder / name
            for folder, wanted in suffixes.items()
            for name in (folder.files("*") if folder.is_folder() else [])
            if "/" not in name and PurePosixPath(name).suffix in wanted
            if not (is_hidden(name) or is_passed_over(name))
        ]
        for place, address in zip(places, real_addresses(places), strict=True):
            if address not in scored:
                self.obstacles.setdefault(str(place), "it may have replaced an input that is gone")

    def _review_backlogs(self, current: set[str]) -> None:
        """Withhold `_SUCCESS` for what earlier runs, here or in a related folder, left open."""
        entries = []
        for folder in (self._state, *self._related):
            backlog = self._backlog if folder is self._state else folder.backlog()
            for name, (location, status) in backlog.unfinished.items():
                state = folder.state_named(name, location)
                if is_below(state.real_output, self._address):
                    entries.append((state, status))
            if folder is not self._state and not self._options.keep_orphans:
                self._doubled_in_related.update(map(folder.real_output_of, backlog.doubled))
        if not entries:
            return

        planned = set(_input_addresses(self._planned))
        unsettled = []
        for state, status in entries:
            address = real_address(state.files.source)
            # A gate stops a file even if its output is current.
            if address not in planned and (address not in current or status == "gated"):
                unsettled.append((state, status))
        inputs = [state.files.source for state, _ in unsettled]
        signatures, dropped = self._signatures(inputs), self._dropped(inputs)
        for state, status in unsettled:
            source = state.files.source
            is_gone = source in dropped or (source in signatures and signatures[source] is None)
            if not is_gone:
                self.obstacles[str(source)] = UNFINISHED_REASONS.get(status, "it failed")
                if state.folder == self._state.folder:
                    self._unfinished[state.name] = (state.location, status)

    def compare_with_rejects(self, rejects: "OutputFolder") -> None:
        """Withhold `_SUCCESS` unless the two folders split the rows of other runs between them."""
        kept_splits, rejected_splits = self._splits(), rejects._splits()
        for address in kept_splits.keys() | rejected_splits.keys():
            kept, rejected = kept_splits.get(address), rejected_splits.get(address)
            if kept and rejected and kept != rejected:
                self.obstacles.setdefault(address, "its output and its rejects do not match")
            elif not rejected and address in self._current:
                self.obstacles.setdefault(address, "its rejects are missing")
            elif not kept and address in rejects._current:
                self.obstacles.setdefault(address, "it has rejects, but no output")

    def _splits(self) -> dict[str, set[str]]:
        """Return the `Receipt.split` of the other outputs that will stay, by their inputs."""
        pruned = {
            orphan.state.real_output
            for orphan in self._orphans
            if orphan.replacement or self._will_prune(orphan)
        }
        splits = defaultdict(set)
        addresses = _input_addresses(self.other_outputs)
        for address, (state, receipt) in zip(addresses, self._others, strict=True):
            if receipt.signature and state.real_output not in pruned:
                splits[address].add(receipt.split)
        return splits

    # Changing the folder

    def _own(self, state: OutputState) -> OutputState:
        """Return the one of an input's outputs that is in this folder."""
        return state.rejects if self._is_rejects and state.rejects else state

    def begin(
        self, settled: list[FileResult], pending: list[Pending], previous_success: Signature | None
    ) -> None:
        """Withdraw `_SUCCESS`, and store in the backlog what is about to change."""
        previous_success = withdraw_success(self._plan.output) or previous_success
        earlier = self._backlog.unfinished
        self._previous_success = None if pending or earlier else previous_success
        if earlier:  # That run may have been killed.
            remove_drafts(self._plan.output / name for name in earlier)
            self._state.folder.remove_drafts(None)

        arrivals = [self._own(item.state) for item in pending if item.has_new_rows]
        arrivals += [
            self._state.state_named(name, location)
            for name, (location, status) in earlier.items()
            if status == "new"
        ]
        if self._orphans and not (previous_success or self._state.receipt_keys()):
            # Only runs on inner outputs have written here, so the order of their files is unknown.
            orphans = {orphan.state.real_output for orphan in self._orphans}
            arrivals += self._planned
            arrivals += [state for state in self.other_outputs if state.real_output not in orphans]
        self._suspect_orphans(arrivals)
        if self.obstacles or self.refusal() or any(result.problem for result in settled):
            self._withdraw_related(self._planned)
        self._store_backlog(settled, pending)

    def _suspect_orphans(self, arrivals: list[OutputState]) -> None:
        """Note the orphans whose rows may have come back in a new or changed input.

        Other orphans are taken to have expired, as the old partitions of a nightly job do.
        """
        gone = [orphan for orphan in self._orphans if not orphan.replacement]
        if self._options.keep_orphans:
            self._doubled.clear()
        elif gone and arrivals:
            output_folders = {posixpath.dirname(state.real_output) for state in arrivals}
            input_folders = set(map(posixpath.dirname, _input_addresses(arrivals)))
            signatures = self._signatures([state.files.source for state in arrivals])
            # A file that is moved keeps its size and modification time, or in S3 its ETag.
            moved = {tuple(signature[:2]) for signature in signatures.values() if signature}
            gone_inputs = _input_addresses(orphan.state for orphan in gone)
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
        for state in deleted + self._leftovers:
            state.forget()
        self._orphans = kept
        folders = {(self._plan.output / name).parent for name in self._state.output_files()}
        for folder in (self._state.folder, *folders):
            folder.remove_drafts(None)

    def settle(self, results: list[FileResult], is_complete: bool) -> None:
        """Put the outputs on the disk, and store what is still unfinished."""
        if not is_complete:
            self._withdraw_related(self._planned)
        if not self._previous_success:
            # A killed run may have published files that this one skipped, so all are synced.
            self._sync(self._planned + self.other_outputs)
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
        unfinished = dict(self._unfinished)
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

    # Telling the user

    def refusal(self) -> str | None:
        """Return a message if some rows are stale, or may be in two outputs."""
        folder = self._plan.output
        if replaced := [orphan for orphan in self._orphans if orphan.replacement]:
            return (
                f"{folder} holds rows twice, because the inputs of {_listing(replaced, 3)} now "
                "have other outputs; pass --prune to delete the old ones (--keep-orphans keeps "
                "only outputs whose input is gone)."
            )
        suspects = self._doubled | self._doubled_in_related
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
        if obstacles := sorted(self.obstacles.items()):
            named = ", ".join(f"{name} ({reason})" for name, reason in obstacles[:5])
            more = f" and {len(obstacles) - 5:,} more" if len(obstacles) > 5 else ""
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
    is_complete &= not any(folder.obstacles or folder.refusal() for folder in folders)
    for folder in folders:
        folder.settle(results, is_complete)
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
    """Note unfinished files in output folders that this run does not close, for the run that does.

    That run then knows of the files that failed, and of new rows, which may be those of one of its
    orphans. A folder that holds any of the files loses its `_SUCCESS`.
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


def _has_predictions(place: Place) -> bool:
    try:
        with open_file(Request(Source.of(place), ReadOptions(), (), {}, is_quiet=True)) as reader:
            return any(name.endswith("prediction") for name in reader.names)
    except Exception:  # A file that score cannot read is not one that it wrote.
        return False


def _input_addresses(outputs: Iterable[OutputState]) -> list[str]:
    return real_addresses(state.files.source for state in outputs)


def _cause_of(error: Exception) -> str:
    return explain_os_error(error).partition(";")[0]


def _listing(orphans: list[Orphan], most: int) -> str:
    return listing((orphan.state.files.output for orphan in orphans), most)
