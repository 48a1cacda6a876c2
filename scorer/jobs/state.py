"""The state that is kept beside an output: receipts, journals, bad rows and a backlog.

.NAME.score/
    KEY.json      the receipts of one output file, whose name hashes to KEY
    KEY.journal/  its results so far, while it is unfinished
    KEY.bad       its input's malformed rows
    backlog       what earlier runs left open in an output folder
    shards/       the backlog and the lock of each shard, until a whole run takes them over
    partner       the name of the folder of rejects, or of the output folder that it goes with
    lock
"""

import hashlib
import json
import posixpath
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, BinaryIO

from scorer.compute.parallel import ordered_map
from scorer.errors import ScoreError
from scorer.jobs.lock import SHARDS, existing_state_place, locked, state_place
from scorer.jobs.plan import FilePair
from scorer.jobs.receipt import Receipt, hash_size_and_ends
from scorer.jobs.shard import Shard
from scorer.storage.places import Local, Place, folders_above, place_of, real_address, threads_for

STATE_VERSION = 3  # A release that reads only version 2 would ignore `shards/` and `partner`.


@dataclass
class Backlog:
    """What earlier runs left open in an output folder, by the names of the output files."""

    # For each file, its input as in `Receipt.location`, and a status: "pending", "failed", "gated",
    # or "new" if a run on another output set out to write new rows to it.
    unfinished: dict[str, tuple[str, str]] = field(default_factory=dict)
    doubled: set[str] = field(default_factory=set)  # Orphans whose rows may be in another output.

    def add(self, name: str, location: str, status: str) -> None:
        """Add an entry, unless the file has a more important one: "new" first, and then "gated"."""
        _, earlier = self.unfinished.get(name, ("", ""))
        if status == "new" or not earlier or (status == "gated" and earlier != "new"):
            self.unfinished[name] = (location, status)


@dataclass(frozen=True)
class OutputState:
    """The state of one output file."""

    files: FilePair
    name: str  # The output's name, relative to the output folder whose state this is.
    real_output: str  # The output's address, with any link to the output folder followed.
    folder: Place  # The state folder.
    rejects: "OutputState | None" = None  # The file for the same input's rejected rows.

    @property
    def outputs(self) -> list["OutputState"]:
        """List the input's outputs: this one, and its rejects if it has any."""
        return [self, self.rejects] if self.rejects else [self]

    def portable(self) -> "OutputState":
        """Name the files in full, for a process that has another working folder."""
        rejects = self.rejects.portable() if self.rejects else None
        return replace(self, files=self.files.portable(), rejects=rejects)

    def _part(self, extension: str) -> Place:
        return self.folder / f"{key_of(self.name)}{extension}"

    @property
    def journal(self) -> Place:
        return self._part(".journal")

    @property
    def bad_rows(self) -> Place:
        return self._part(".bad")

    @cached_property
    def source(self) -> str:
        """The input as `Receipt.source` stores it."""
        return _relative(self.files.source.address, self.files.output.address)

    @cached_property
    def location(self) -> str:
        """The input as `Receipt.location` stores it."""
        if self.real_output == self.files.output.address:
            return self.source
        return _relative(self.files.source.address, self.real_output)

    def has_same_source(self, receipt: Receipt) -> bool:
        if receipt.source == self.source:
            return True
        earlier = _locate(receipt.location, self.real_output)
        return real_address(earlier) == real_address(self.files.source)

    def is_stored(self) -> bool:
        return self._part(".json").signature() is not None

    def is_damaged(self) -> bool:
        return _read_receipts(self._part(".json")) is None

    def receipt(self) -> Receipt | None:
        """Return the receipt of the output that is there now, if score wrote it."""
        if self.files.output.signature() is None:
            return None
        receipts = _read_receipts(self._part(".json"))
        if not receipts:
            return None
        with self.files.output.open() as file:
            mark = hash_size_and_ends(file)
        return next((receipt for receipt in receipts if receipt.mark == mark), None)

    def has_bad_rows_of(self, receipt: Receipt) -> bool:
        if self.bad_rows.signature() is None or self.bad_rows.is_folder():
            return False
        with self.bad_rows.open() as file:
            return receipt.bad_rows_mark in ("", hash_size_and_ends(file))

    def record(self, receipt: Receipt, inputs: Iterable[Place], publishing: ExitStack) -> None:
        """Store a receipt when `publishing` closes, just before the output's draft is renamed.

        The old receipt is stored too, in case the run is killed between the two renames.
        """
        receipts = [kept.to_json() for kept in (receipt, self.receipt()) if kept]
        file = publishing.enter_context(_published(self._part(".json"), inputs))
        file.write(_encode({"name": self.name, "receipts": receipts}))

    def sync(self) -> None:
        """Make the renames of the receipt and of the output outlast a power cut."""
        self.folder.sync()
        self.files.output.parent.sync()

    @property
    def written_files(self) -> list[Place]:
        """List the files of which a killed worker may leave drafts."""
        return [self.files.output, self._part(".json"), self.bad_rows]

    def forget(self) -> None:
        for place in (self.journal, self.bad_rows, self._part(".json")):
            place.delete()


class StateFolder:
    """The state of one run's output, which is a file or a folder."""

    def __init__(self, output: Place, is_folder: bool, shard: Shard | None = None) -> None:
        """With a `shard`, the lock and the backlog are that shard's own."""
        self.output = output
        self._shard = shard
        self.is_folder = is_folder
        self.folder = existing_state_place(output, is_folder)
        self._base = output if is_folder else output.parent  # Names are relative to this.
        self._real_base = real_address(self._base).rstrip("/")

    @property
    def real_output(self) -> str:
        return self._real_base if self.is_folder else self.real_output_of(self.output.name)

    def real_output_of(self, name: str) -> str:
        return f"{self._real_base}/{name}"

    def name_of(self, real_output: str) -> str:
        return real_output.removeprefix(f"{self._real_base}/")

    def state_of(self, files: FilePair) -> OutputState:
        name = files.output.address.removeprefix(self._base.address).lstrip("/")
        return OutputState(files, name, self.real_output_of(name), self.folder)

    def states_of(self, files: list[FilePair], related: list["StateFolder"]) -> list[OutputState]:
        """Return the state of each output file, which stays with the run that first wrote it.

        For example, `-o out/a.csv` keeps its state in `out/.a.csv.score`, and a later `-o out`
        finds the file's receipt there.
        """
        states = [self.state_of(pair) for pair in files]
        candidates = defaultdict(list)
        for folder, inside in folders_holding(states, related).items():
            for state in inside:
                name = folder.name_of(state.real_output)
                other = OutputState(state.files, name, state.real_output, folder.folder)
                if other.is_stored():
                    candidates[state.real_output].append(other)
        return [_best_state(state, candidates.get(state.real_output, [])) for state in states]

    def state_named(self, name: str, location: str) -> OutputState:
        source = _locate(location, self.real_output_of(name))
        return self.state_of(FilePair(source, self._base / name))

    def receipt_keys(self) -> list[str]:
        names = self.folder.files("*.json") if self.folder.is_folder() else []
        return [name.removesuffix(".json") for name in names]

    def output_files(self) -> list[str]:
        """List all that an output folder holds, apart from folders such as lost+found."""
        return self.output.files(skips_closed=True) if self.output.is_folder() else []

    def state_at(self, key: str) -> OutputState | None:
        """Return the state of the output with this key, or None if it is damaged."""
        stored = _read(self.folder / f"{key}.json") or {}
        name, receipts = stored.get("name"), _receipts_in(stored)
        if isinstance(name, str) and key_of(name) == key and receipts:
            return self.state_named(name, receipts[0].location)
        return None

    @property
    def _backlog_place(self) -> Place:
        if self._shard:
            return self.folder / SHARDS / f"{self._shard.file_stem}.backlog"
        return self.folder / "backlog"

    def backlog(self) -> Backlog:
        """A run on the whole output gets the entries of every shard too."""
        backlog = _read_backlog(self._backlog_place)
        shards = self.folder / SHARDS
        if not self._shard and shards.is_folder():
            places = [shards / name for name in shards.files("*.backlog")]
            for found in ordered_map(_read_backlog, places, threads_for(places)):
                for name, (location, status) in found.unfinished.items():
                    backlog.add(name, location, status)
        return backlog

    def store_backlog(self, backlog: Backlog, inputs: Iterable[Place]) -> None:
        place = self._backlog_place
        place.parent.remove_drafts([place.name])
        if backlog.unfinished or backlog.doubled:
            stored = {"unfinished": backlog.unfinished, "doubled": sorted(backlog.doubled)}
            with _published(place, inputs) as file:
                file.write(_encode(stored))
        else:
            place.delete()
        if self._shard:
            place.parent.sync()
        self.folder.sync()
        if not self._shard:
            (self.folder / SHARDS).delete()

    def enclosing(self) -> list["StateFolder"]:
        """Find the output folders of other runs that hold this output."""
        found = []
        for folder in folders_above(place_of(real_address(self.output))):
            with suppress(OSError):  # The folders above an output may be closed to this user.
                if state_place(folder, is_folder=True).is_folder():
                    found.append(StateFolder(folder, is_folder=True, shard=self._shard))
        return found

    def nested(self) -> list["StateFolder"]:
        """Find the outputs of other runs, files or folders, that lie inside this output folder."""
        found = []
        for name in self.output.hidden_folders() if self.output.is_folder() else []:
            place = self.output / name
            if place.name.startswith(".") and place.name.endswith(".score") and name != ".score":
                inner = place.name.removesuffix(".score").removeprefix(".")
                output = place.parent / inner if inner else place.parent
                found.append(StateFolder(output, output.is_folder(), self._shard))
        return found

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out, and move any state of version 1 to where it belongs."""
        proper = state_place(self.output, self.is_folder)
        with locked(self.folder, self.output, self._shard):
            if self.folder != proper and not self._shard:
                assert isinstance(self.folder, Local) and isinstance(proper, Local)
                proper.path.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(self.folder.path, proper.path)
                self.folder = proper
            yield


def folders_holding(
    outputs: list[OutputState], folders: list[StateFolder]
) -> dict[StateFolder, list[OutputState]]:
    """Return the state folders whose output is or holds any of `outputs`, each with those."""
    by_address = {folder.real_output: folder for folder in folders}
    found = defaultdict(list)
    for state in outputs if folders else []:
        address = state.real_output
        while address:
            if address in by_address:
                found[by_address[address]].append(state)
            address = address.rpartition("/")[0]
    return found


def _best_state(own: OutputState, others: list[OutputState]) -> OutputState:
    """Prefer a state whose receipt matches the output, and then any that is stored already."""
    if not others:
        return own
    stored = [own, *others] if own.is_stored() else others
    with suppress(OSError, ScoreError):  # The review of this file reports the error.
        for state in stored:
            if state.receipt():
                return state
    return stored[0]


def key_of(name: str) -> str:
    return hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()[:24]


def _relative(source: str, output: str) -> str:
    if source[:1] == output[:1] == "/":
        return posixpath.relpath(source, posixpath.dirname(output))
    return source


def _locate(location: str, output: str) -> Place:
    if "://" in location or "://" in output:
        return place_of(location)
    return place_of(posixpath.normpath(posixpath.join(posixpath.dirname(output), location)))


def _published(place: Place, inputs: Iterable[Place]) -> AbstractContextManager[BinaryIO]:
    if isinstance(place, Local) and place.is_folder():  # A folder of this name is damaged state.
        place.delete()
    return place.published(inputs)


def _encode(content: dict[str, Any]) -> bytes:
    return json.dumps({"version": STATE_VERSION, **content}).encode()


def _read(place: Place) -> dict[str, Any] | None:
    """Return a state file's content, which is empty if there is no file, or None for damage."""
    try:
        with place.open() as file:
            stored = json.loads(file.read())
        is_newer = stored["version"] > STATE_VERSION
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (ValueError, TypeError, KeyError, RecursionError, ScoreError):
        return None
    except OSError:
        if place.is_folder():
            return None
        raise
    if is_newer:
        raise ScoreError(f"{place} was written by a newer release; upgrade score.")
    return dict(stored)


def _read_backlog(place: Place) -> Backlog:
    stored = _read(place) or {}
    try:
        unfinished = {
            name: (str(location), str(status))
            for name, (location, status) in stored["unfinished"].items()
        }
        return Backlog(unfinished, set(map(str, stored["doubled"])))
    except (KeyError, TypeError, ValueError, AttributeError):
        return Backlog()


def _read_receipts(place: Place) -> list[Receipt] | None:
    """Return no receipts if there is no file, and None if it is damaged."""
    stored = _read(place)
    return [] if stored == {} else _receipts_in(stored or {})


def _receipts_in(stored: dict[str, Any]) -> list[Receipt] | None:
    try:
        return [Receipt.from_json(receipt) for receipt in stored["receipts"]] or None
    except (KeyError, TypeError, ValueError):
        return None
