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


def create(draft: Path, inputs: Iterable[Path], replaced: os.stat_result | None) -> int:
    """Create an empty file within the permissions of `inputs`, and return its descriptor.

    A new file follows the umask. One that replaces another keeps as much of that one's mode as
    the inputs allow.
    """
    limits = [limit for path in inputs for limit in _limits_of(path, draft.parent)]
    if replaced:
        limits.append(_file_limit(replaced))
    # A group that is the only one to read some input is the group that the draft should have.
    readers = {limit.group for limit in limits if limit.group_bits & ~limit.other_bits & READ}

    descriptor = _open_new(draft, _mode_within(limits, None))
    try:
        if len(readers) == 1:
            with suppress(OSError):  # Without that group, the draft stays closed to its own.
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


def _limits_of(path: Path, destination: Path) -> Iterator[Limit]:
    """Yield the limits of an input, and of each folder that guards it but not the destination."""
    status = path.stat()
    if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
        return  # The mode of a pipe says nothing of the data that passed through it.
    yield _file_limit(status)
    closed = []
    folder = os.path.realpath(path)
    while folder != (parent := os.path.dirname(folder)):  # noqa: PTH120 (pathlib is slow here)
        folder = parent
        status = os.stat(folder)  # noqa: PTH116
        if not (status.st_mode & stat.S_IXGRP and status.st_mode & stat.S_IXOTH):
            closed.append((folder, status))
    inside = os.path.realpath(destination) + os.sep if closed else ""
    for folder, status in closed:
        if not inside.startswith(folder + os.sep):
            group_bits = READ_WRITE if status.st_mode & stat.S_IXGRP else 0
            other_bits = READ_WRITE if status.st_mode & stat.S_IXOTH else 0
            yield Limit(status.st_gid, group_bits, other_bits)
