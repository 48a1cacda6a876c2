"""Review the outputs that a folder holds from other runs, because `_SUCCESS` covers them too."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import NamedTuple

from scorer.compute.parallel import ordered_map
from scorer.errors import ScoreError, explain_os_error
from scorer.jobs.options import Options
from scorer.jobs.plan import Plan
from scorer.jobs.receipt import Receipt
from scorer.jobs.state import OutputState, StateFolder, key_of
from scorer.storage.inputs import dropped_files
from scorer.storage.listing import is_hidden
from scorer.storage.places import (
    Place,
    Signature,
    is_below,
    real_address,
    real_addresses,
    threads_for,
)
from scorer.tables.extensions import known_name
from scorer.tables.formats import open_file
from scorer.tables.reader import ReadOptions, Request
from scorer.tables.recognition import is_passed_over
from scorer.tables.source import Source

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
    # This is false if the input was outside this run's folders and globs. Such an input may only
    # seem to be gone, because its disk is not mounted.
    can_prune: bool
    replacement: OutputState | None = None  # The input's new output.
    is_dropped: bool = False  # The input belongs to a table whose log no longer lists it.


class OtherOutputs:
    """The files in an output folder that a run was not given. Reviewing them changes nothing.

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
        """`related` has the state of other runs' outputs that hold this folder or lie inside it."""
        self._plan = plan
        self._state = state
        self._related = related
        self._planned = planned
        self._options = options
        self._is_rejects = is_rejects
        self._address = real_address(plan.output)
        self.backlog = state.backlog()
        # The orphans whose rows may be in a newer output too, according to a related folder. Only
        # a run on that folder stores or clears these.
        self.doubled_in_related: set[str] = set()
        # The entries of the backlog for files that this run will not score.
        self.unfinished: dict[str, tuple[str, str]] = {}
        # Receipts whose input and output are both gone.
        self.unused_receipts: list[OutputState] = []
        # The files that withhold `_SUCCESS` without failing this run, each with the reason.
        self.blockers: dict[str, str] = {}

        self._others = self._read_receipts()
        self.outputs = [output for output, _ in self._others]
        self._find_outputs_without_receipts()
        self.orphans, self._current = self._review_inputs(self._others, model)
        self._review_backlogs(self._current)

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
                        self.unused_receipts.append(state)
            except (OSError, ScoreError) as error:
                self.blockers[str(folder.folder / f"{key}.json")] = _cause_of(error)
            return None

        keys = [key for key in folder.receipt_keys() if key not in skipped_keys]
        found = list(filter(None, ordered_map(read, keys, threads_for([folder.folder]))))
        for name in folder.output_files() if damaged_keys else []:
            output = folder.output / name
            if key_of(name) in damaged_keys and is_below(real_address(output), self._address):
                self.blockers[str(output)] = "its receipt is damaged"
        return found

    def _find_outputs_without_receipts(self) -> None:
        """Withhold `_SUCCESS` for any file that has a prediction column but no matching receipt.

        It was edited or its state was lost, so it may repeat the rows of another output. Files with
        no prediction column are taken to be the user's own.
        """
        known = {state.real_output for state in self._planned + self.outputs}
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
                self.blockers.setdefault(str(place), "it has results, but no receipt matches it")

    def _review_inputs(
        self, others: list[tuple[OutputState, Receipt]], model: str
    ) -> tuple[list[Orphan], set[str]]:
        """Compare each output with its input. Return the orphans, and the current inputs."""
        if not others:
            return [], set()
        fingerprint = self._options.fingerprint()
        planned = dict(zip(input_addresses(self._planned), self._planned, strict=True))
        inputs = [state.files.source for state, _ in others]
        addresses = real_addresses(inputs)
        output_counts = Counter(addresses)
        signatures = self.signatures(inputs)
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
                self.blockers[str(source)] = f"{change} since it was scored"
            elif output_counts[address] > 1:
                self.blockers[str(source)] = "it has more than one output"
            else:
                current.add(address)

        covered = self._plan.inputs.would_find([state.files.source for state, _ in gone])
        orphans = [
            Orphan(state, receipt, can_prune, is_dropped=state.files.source in dropped)
            for (state, receipt), can_prune in zip(gone, covered, strict=True)
        ]
        for orphan, address in zip(orphans, input_addresses(s for s, _ in gone), strict=True):
            if output_counts[address] > 1 and not self._will_prune(orphan):
                self.blockers[str(orphan.state.files.output)] = "its input has another output too"
        self._find_possible_renames(orphans, scored={*planned, *addresses})
        return orphans + replaced, current

    def _will_prune(self, orphan: Orphan) -> bool:
        return orphan.can_prune and self._options.prune

    def signatures(self, inputs: list[Place]) -> dict[Place, Signature | None]:
        """Return each input's signature. One that cannot be reached withholds `_SUCCESS`."""
        signatures = {}

        def read(place: Place) -> None:
            try:
                signatures[place] = place.signature()
            except OSError as error:
                self.blockers[str(place)] = _cause_of(error)

        list(ordered_map(read, inputs, threads_for(inputs)))
        return signatures

    def _dropped(self, inputs: list[Place]) -> set[Place]:
        """Return the inputs that their table's log no longer lists."""
        try:
            return dropped_files(inputs) if inputs else set()
        except (OSError, ScoreError) as error:
            self.blockers["an input of an earlier run"] = _cause_of(error)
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
                self.blockers.setdefault(str(place), "it may have replaced an input that is gone")

    def _review_backlogs(self, current: set[str]) -> None:
        """Withhold `_SUCCESS` for what earlier runs, here or in a related folder, left open."""
        entries = []
        for folder in (self._state, *self._related):
            backlog = self.backlog if folder is self._state else folder.backlog()
            for name, (location, status) in backlog.unfinished.items():
                state = folder.state_named(name, location)
                if is_below(state.real_output, self._address):
                    entries.append((state, status))
            if folder is not self._state and not self._options.keep_orphans:
                self.doubled_in_related.update(map(folder.real_output_of, backlog.doubled))
        if not entries:
            return

        planned = set(input_addresses(self._planned))
        unsettled = []
        for state, status in entries:
            address = real_address(state.files.source)
            # A gate stops a file even if its output is current.
            if address not in planned and (address not in current or status == "gated"):
                unsettled.append((state, status))
        inputs = [state.files.source for state, _ in unsettled]
        signatures, dropped = self.signatures(inputs), self._dropped(inputs)
        for state, status in unsettled:
            source = state.files.source
            is_gone = source in dropped or (source in signatures and signatures[source] is None)
            if not is_gone:
                self.blockers[str(source)] = UNFINISHED_REASONS.get(status, "it failed")
                if state.folder == self._state.folder:
                    self.unfinished[state.name] = (state.location, status)

    def compare_with_rejects(self, rejects: "OtherOutputs") -> None:
        """Withhold `_SUCCESS` unless each output of another run has a matching file of rejects."""
        kept_splits, rejected_splits = self._splits(), rejects._splits()
        for address in kept_splits.keys() | rejected_splits.keys():
            kept, rejected = kept_splits.get(address), rejected_splits.get(address)
            if kept and rejected and kept != rejected:
                self.blockers.setdefault(address, "its output and its rejects do not match")
            elif not rejected and address in self._current:
                self.blockers.setdefault(address, "its rejects are missing")
            elif not kept and address in rejects._current:
                self.blockers.setdefault(address, "it has rejects, but no output")

    def _splits(self) -> dict[str, set[str]]:
        """Return the `Receipt.split_key` of each other output that will stay, by its input."""
        pruned = {
            orphan.state.real_output
            for orphan in self.orphans
            if orphan.replacement or self._will_prune(orphan)
        }
        splits = defaultdict(set)
        addresses = input_addresses(self.outputs)
        for address, (state, receipt) in zip(addresses, self._others, strict=True):
            if receipt.signature and state.real_output not in pruned:
                splits[address].add(receipt.split_key)
        return splits


def _has_predictions(place: Place) -> bool:
    try:
        with open_file(Request(Source.of(place), ReadOptions(), (), {}, is_quiet=True)) as reader:
            return any(name.endswith("prediction") for name in reader.names)
    except Exception:  # A file that score cannot read is not one that it wrote.
        return False


def input_addresses(outputs: Iterable[OutputState]) -> list[str]:
    return real_addresses(state.files.source for state in outputs)


def _cause_of(error: Exception) -> str:
    return explain_os_error(error).partition(";")[0]
