"""What is kept beside an output: a receipt for each file, journals, and a lock.

It lies outside an output folder where it can, because Polars reads every file in a folder.
"""

import hashlib
import json
import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from typing import Any, BinaryIO

import pyarrow as pa

from scorer.errors import ScoreError
from scorer.jobs.plan import Task
from scorer.storage.places import Local, Place, place_of

STATE_VERSION = 1
MARK_BYTES = 4096


@dataclass(frozen=True)
class Receipt:
    """How an output was made."""

    source: str  # relative to the output's folder, so that the two can move together
    signature: list[int | str] | None
    model: str
    options: str
    counts: list[Any]
    bad_rows: int
    mark: str  # tells this output from any other file of its name


@dataclass(frozen=True)
class Ledger:
    """The state of one output file."""

    task: Task
    name: str  # relative to the output folder
    stem: Place

    def _beside(self, extension: str) -> Place:
        return self.stem.parent / f"{self.stem.name}{extension}"

    @property
    def journal(self) -> Place:
        return self._beside(".journal")

    @property
    def bad_rows(self) -> Place:
        return self._beside(".bad")

    @property
    def source(self) -> str:
        source, folder = self.task.source.address, self.task.output.parent.address
        return posixpath.relpath(source, folder) if source[:1] == folder[:1] == "/" else source

    def receipt(self) -> Receipt | None:
        """Return the receipt of the output that is there now, if score wrote it."""
        receipts = _read(self._beside(".json")).get("receipts", [])
        if not receipts or self.task.output.signature() is None:
            return None
        with self.task.output.open() as file:
            mark = mark_of(file)
        return next((Receipt(**r) for r in receipts if r["mark"] == mark), None)

    def record(self, receipt: Receipt) -> None:
        """Call this before the rename. Until that happens the old receipt holds, so it stays."""
        receipts = [asdict(r) for r in (receipt, self.receipt()) if r]
        stored = {"version": STATE_VERSION, "name": self.name, "receipts": receipts}
        with self._beside(".json").published() as file:
            file.write(json.dumps(stored).encode())

    def forget(self) -> None:
        for place in (self.journal, self.bad_rows, self._beside(".json")):
            place.delete()


class State:
    def __init__(self, output: Place, is_folder: bool) -> None:
        output = place_of(output.address)
        self._output, self._base = output, output if is_folder else output.parent
        self.folder = output.parent / f".{output.name}.score"
        if is_folder and not _has_room_beside(output):
            self.folder = output / ".score"

    def ledger(self, task: Task) -> Ledger:
        name = task.output.address.removeprefix(self._base.address).lstrip("/")
        return Ledger(task, name, self.folder / _key(name))

    def other_ledgers(self, known: list[Ledger]) -> Iterator[Ledger]:
        """Yield the ledgers of the outputs that are not among `known`."""
        stems = {ledger.stem.name for ledger in known}
        for name in self.folder.files("*.json") if self.folder.is_folder() else []:
            if name.removesuffix(".json") not in stems and (stored := _read(self.folder / name)):
                output, source = self._base / stored["name"], stored["receipts"][0]["source"]
                if "://" not in source and isinstance(output, Local):
                    source = posixpath.normpath(posixpath.join(output.parent.address, source))
                yield self.ledger(Task(place_of(source), output))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out. S3 has no locks, but there an object appears whole or not at all."""
        if not isinstance(self.folder, Local):
            yield
            return
        from filelock import FileLock, Timeout

        self.folder.path.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.folder.path / "lock", blocking=False).acquire()
        except Timeout:
            raise ScoreError(
                f"Another run is writing {self._output}; wait for it, or choose another -o."
            ) from None
        with held:
            yield


def mark_of(file: BinaryIO | pa.NativeFile) -> str:
    """Hash a file's size and both its ends."""
    size = file.seek(0, os.SEEK_END)
    digest = hashlib.sha256(b"%d" % size)
    for start in (0, max(0, size - MARK_BYTES)):
        file.seek(start)
        digest.update(file.read(MARK_BYTES))
    return digest.hexdigest()[:24]


def _key(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:24]


def _has_room_beside(folder: Place) -> bool:
    if not isinstance(folder, Local):
        return folder.parent != folder
    if os.path.ismount(folder.path) or (folder.path / ".score").is_dir():
        return False
    return not folder.path.parent.exists() or os.access(folder.path.parent, os.W_OK)


def _read(place: Place) -> dict[str, Any]:
    stored: dict[str, Any] = {}
    with suppress(FileNotFoundError, NotADirectoryError, ValueError), place.open() as file:
        stored = json.loads(file.read())
    if stored.get("version", 0) > STATE_VERSION:
        raise ScoreError(f"{place} was written by a newer release; upgrade score.")
    return stored
