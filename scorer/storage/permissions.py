"""Create a file that nobody can read who could not read the files that it is made from."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

READ = 0o4
READ_WRITE = 0o6


class Limit(NamedTuple):
    """What one file, or one folder on the way to it, allows its group and everyone else."""

    group: int
    group_bits: int
    other_bits: int
    folder: str = ""  # The real path of the folder, if the limit is a folder's.


def read_permissions(inputs: Iterable[str | os.PathLike[str] | Limit]) -> list[Limit]:
    """Return the limits that some files set at this moment. A missing file sets none.

    The result can stand in for the files later, when they may have been changed or deleted.
    """
    limits = []
    for item in inputs:
        if isinstance(item, Limit):
            limits.append(item)
        else:
            limits += _limits_of(item if isinstance(item, Path) else Path(item))
    return limits


def create(draft: Path, limits: Iterable[Limit], replaced: os.stat_result | None) -> int:
    """Create an empty file within some limits, and return its descriptor.

    A new file follows the umask. One that replaces another keeps as much of that one's mode as
    the limits allow.
    """
    limits = [limit for limit in limits if _applies_to(limit, draft)]
    if replaced:
        limits.append(_file_limit(replaced))
    # If an input can be read only by its group, the draft is given that group.
    readers = {limit.group for limit in limits if limit.group_bits & ~limit.other_bits & READ}

    descriptor = _open_new(draft, _mode_within(limits, None))
    try:
        if len(readers) == 1:
            with suppress(OSError):  # If the user is not in that group, no group gets access.
                os.fchown(descriptor, -1, readers.pop())
        status = os.fstat(descriptor)
        mode = _mode_within(limits, status.st_gid)
        if replaced:
            mode &= replaced.st_mode
        elif mode == _mode_within(limits, None):
            return descriptor
        else:
            mode &= _default_mode(draft, mode)
        with suppress(PermissionError):  # Some file systems have no modes.
            os.chmod(draft, mode)  # noqa: PTH101
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def _open_new(path: Path, mode: int) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0), mode)


def _default_mode(draft: Path, mode: int) -> int:
    """See what the umask leaves of a mode. `os.umask` would change it for every thread."""
    probe = draft.with_stem(f"{draft.stem}0")
    try:
        os.close(_open_new(probe, mode))
        return probe.stat().st_mode
    finally:
        probe.unlink(missing_ok=True)


def _mode_within(limits: list[Limit], group: int | None) -> int:
    """Return the widest mode that is safe for a file of this group, or of any group for None."""
    group_bits = other_bits = READ_WRITE
    for limit in limits:
        everyone = limit.group_bits & limit.other_bits
        group_bits &= limit.group_bits if limit.group == group else everyone
        other_bits &= everyone
    return READ_WRITE << 6 | group_bits << 3 | other_bits


def _file_limit(status: os.stat_result) -> Limit:
    return Limit(status.st_gid, status.st_mode >> 3 & READ_WRITE, status.st_mode & READ_WRITE)


def _applies_to(limit: Limit, draft: Path) -> bool:
    """A closed folder sets no limit on a file that is inside it too."""
    if not limit.folder:
        return True
    return not (os.path.realpath(draft.parent) + os.sep).startswith(limit.folder + os.sep)


def _limits_of(path: Path) -> Iterator[Limit]:
    """Yield the limit of an input, and of each folder above it that some users cannot enter."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return
    if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
        return  # The mode of a pipe says nothing about the data that passed through it.
    yield _file_limit(status)
    folder = os.path.realpath(path)
    while folder != (parent := os.path.dirname(folder)):  # noqa: PTH120 (pathlib is slow here)
        folder = parent
        status = os.stat(folder)  # noqa: PTH116
        group_bits = READ_WRITE if status.st_mode & stat.S_IXGRP else 0
        other_bits = READ_WRITE if status.st_mode & stat.S_IXOTH else 0
        if not (group_bits and other_bits):
            yield Limit(status.st_gid, group_bits, other_bits, folder)
