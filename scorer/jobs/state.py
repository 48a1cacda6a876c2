"""What is kept beside an output: a receipt for each file, journals, the open files, and a lock.

It lies outside an output folder where it can, because Polars reads every file in a folder.
"""

import hashlib
import json
import os
import posixpath
import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, BinaryIO, NamedTuple

from scorer.errors import ScoreError
from scorer.jobs.plan import FilePair
from scorer.jobs.receipt import Receipt, mark_of
from scorer.storage.places import Local, Place, folders_above, place_of, real_address

STATE_VERSION = 2


class OutputLocked(ScoreError):
    """Another run is writing the same output."""


class Unfinished(NamedTuple):
    """A file that a run set out to score, and that is not known to be in order."""

    location: str  # This is the input, as `Receipt.location` gives it.
    status: str  # It is "pending", "failed" or "gated".


@dataclass
class Backlog:
    """What earlier runs left open in an output folder, by the names of the output files."""

    unfinished: dict[str, Unfinished] = field(default_factory=dict)
    doubled: set[str] = field(default_factory=set)  # Their rows may be in a newer output too.


@dataclass(frozen=True)
class OutputState:
    """The state of one output file."""

    files: FilePair
    name: str  # It is relative to the output folder.
    real_output: str  # This address is the same whatever link leads to the output folder.
    folder: Place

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
        return _relative(self.files.source.address, self.files.output.address)

    @cached_property
    def location(self) -> str:
        if self.real_output == self.files.output.address:
            return self.source
        return _relative(self.files.source.address, self.real_output)

    def has_same_source(self, receipt: Receipt) -> bool:
        if receipt.source == self.source:
            return True
        earlier = _locate(receipt.location, self.real_output)
        return real_address(earlier) == real_address(self.files.source)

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
            mark = mark_of(file)
        return next((receipt for receipt in receipts if receipt.mark == mark), None)

    def has_bad_rows_of(self, receipt: Receipt) -> bool:
        if self.bad_rows.signature() is None or self.bad_rows.is_folder():
            return False
        with self.bad_rows.open() as file:
            return receipt.bad_rows_mark in ("", mark_of(file))

    def record(self, receipt: Receipt, inputs: Iterable[Place], publishing: ExitStack) -> None:
        """Draft a receipt on the stack that holds the output's draft, so that it is renamed first.

        The old receipt holds until the output is renamed too, so it is kept beside the new one.
        """
        receipts = [kept.to_json() for kept in (receipt, self.receipt()) if kept]
        file = publishing.enter_context(_published(self._part(".json"), inputs))
        file.write(_encode({"name": self.name, "receipts": receipts}))

    def sync(self) -> None:
        """Make the renames of the receipt and of the output outlast a power cut."""
        self.folder.sync()
        self.files.output.parent.sync()

    def forget(self) -> None:
        for place in (self.journal, self.bad_rows, self._part(".json")):
            place.delete()


class StateFolder:
    """The state of all the files of one output. Every link to an output leads to the same one."""

    def __init__(self, output: Place, is_folder: bool) -> None:
        self.output = output
        typed = place_of(output.address)
        self._base = output if is_folder else output.parent
        self._real_base = real_address(self._base).rstrip("/")
        self.folder = _state_place(place_of(real_address(typed)) if is_folder else typed, is_folder)
        # Version 1 kept the state of a linked folder beside the link.
        self._beside_link = typed.parent / f".{typed.name}.score"
        self._proper = self.folder
        if self._beside_link.is_folder() and not self.folder.is_folder():
            self.folder = self._beside_link

    def state_of(self, files: FilePair) -> OutputState:
        name = files.output.address.removeprefix(self._base.address).lstrip("/")
        return OutputState(files, name, f"{self._real_base}/{name}", self.folder)

    def state_named(self, name: str, location: str) -> OutputState:
        source = _locate(location, f"{self._real_base}/{name}")
        return self.state_of(FilePair(source, self._base / name))

    def keys(self) -> list[str]:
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

    def backlog(self) -> Backlog:
        stored = _read(self.folder / "backlog") or {}
        try:
            entries = stored["unfinished"].items()
            unfinished = {name: Unfinished(*map(str, entry)) for name, entry in entries}
            return Backlog(unfinished, set(map(str, stored["doubled"])))
        except (KeyError, TypeError, AttributeError):
            return Backlog()

    def keep_backlog(self, backlog: Backlog, inputs: Iterable[Place]) -> None:
        if backlog.unfinished or backlog.doubled:
            stored = {"unfinished": backlog.unfinished, "doubled": sorted(backlog.doubled)}
            with _published(self.folder / "backlog", inputs) as file:
                file.write(_encode(stored))
        else:
            (self.folder / "backlog").delete()
        self.folder.sync()

    def enclosing(self) -> list["StateFolder"]:
        """Find the output folders of other runs that hold this output."""
        found = []
        for folder in folders_above(place_of(real_address(self.output))):
            with suppress(OSError):  # The folders above an output may be closed to this user.
                place = _state_place(folder, is_folder=True)
                if place.is_folder() and (place.files("*.json") or place.files("backlog")):
                    found.append(StateFolder(folder, is_folder=True))
        return found

    def nested(self) -> list["StateFolder"]:
        """Find the outputs of other runs, files or folders, that lie inside this output folder."""
        found = []
        for name in self.output.hidden_folders() if self.output.is_folder() else []:
            place = self.output / name
            if place.name.startswith(".") and place.name.endswith(".score") and name != ".score":
                inner = place.name.removesuffix(".score").removeprefix(".")
                output = place.parent / inner if inner else place.parent
                found.append(StateFolder(output, output.is_folder()))
        return found

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out. S3 has no locks, but there an object appears whole or not at all."""
        if not (isinstance(self.folder, Local) and isinstance(self._proper, Local)):
            yield
            return
        from filelock import FileLock, Timeout

        if not self.folder.is_folder():
            with suppress(OSError):  # A file of this name is damaged state.
                self.folder.path.unlink()
        self.folder.path.mkdir(parents=True, exist_ok=True)
        lock = self.folder / "lock"
        if lock.is_folder():
            lock.delete()
        try:
            held = FileLock(lock.path, blocking=False).acquire()
        except Timeout:
            raise OutputLocked(
                f"Another run is writing {self.output}; wait for it, or choose another -o."
            ) from None
        with held:
            if self.folder != self._proper:
                self._proper.path.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(self.folder.path, self._proper.path)
                self.folder = self._proper
            yield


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


def _state_place(output: Place, is_folder: bool) -> Place:
    if is_folder and not _has_room_beside(output):
        return output / ".score"
    return output.parent / f".{output.name}.score"


def _has_room_beside(folder: Place) -> bool:
    if not isinstance(folder, Local):
        return folder.parent != folder
    if os.path.ismount(folder.path) or (folder.path / ".score").is_dir():
        return False
    return not folder.path.parent.exists() or os.access(folder.path.parent, os.W_OK)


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


def _read_receipts(place: Place) -> list[Receipt] | None:
    """Return no receipts if there is no file, and None if it is damaged."""
    stored = _read(place)
    return [] if stored == {} else _receipts_in(stored or {})


def _receipts_in(stored: dict[str, Any]) -> list[Receipt] | None:
    try:
        return [Receipt.from_json(receipt) for receipt in stored["receipts"]] or None
    except (KeyError, TypeError, ValueError):
        return None
