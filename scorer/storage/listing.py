"""List local folders, and read the paths in any listing: globs, hidden names and partitions."""

import fnmatch
import os
from collections import deque
from pathlib import Path
from typing import TypeAlias
from urllib.parse import quote, unquote

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"

Partition: TypeAlias = dict[str, str | None]  # Each partition key's value, as text.


def partition_of(address: str) -> Partition:
    """Read the `key=value` folders above a file, as Hive escapes them."""
    values = {}
    for folder in address.split("/")[:-1]:
        key, equals, value = folder.partition("=")
        if key and equals:
            values[unquote(key)] = None if value == NULL_PARTITION else unquote(value)
    return values


def partition_folder(key: str, value: str | None) -> str:
    return f"{quote(key, safe='')}={NULL_PARTITION if value is None else quote(value, safe='')}"


def is_hidden(name: str) -> bool:
    """As in Spark, a leading dot hides a name, and so does an underscore unless in `_key=value`."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def matches(name: str, pattern: str) -> bool:
    """Say whether a relative name, or a folder above it, matches a glob."""
    return _parts_match(name.split("/"), _segments_of(pattern))


def _segments_of(pattern: str) -> tuple[str, ...]:
    return tuple(filter(None, pattern.split("/")))


def _parts_match(parts: list[str], segments: tuple[str, ...]) -> bool:
    if not segments or not parts:
        return not segments
    if segments[0] == "**":
        return _parts_match(parts, segments[1:]) or _parts_match(parts[1:], segments)
    return fnmatch.fnmatch(parts[0], segments[0]) and _parts_match(parts[1:], segments[1:])


def list_files(root: Path, pattern: str, skips_closed: bool = False) -> list[str]:
    """List the files that match, or that lie in a folder that matches, relative to `root`.

    Each real folder is entered once, whatever links lead to it.
    """
    found: set[str] = set()
    visited: set[tuple[str, tuple[str, ...]]] = set()
    real_root = os.path.realpath(root)
    # Each entry is a folder's name below the root, its real path, and the segments left to match.
    # Links are followed last, so that a folder is listed under its own name where possible.
    waiting = deque([("", real_root, _segments_of(pattern))])
    while waiting:
        prefix, folder, segments = waiting.popleft()
        segments = segments or ("**",)
        if (folder, segments) in visited:
            continue
        visited.add((folder, segments))
        first, rest = segments[0], segments[1:]
        if first == "**" and rest:
            waiting.appendleft((prefix, folder, rest))
        if skips_closed and not os.access(folder, os.R_OK | os.X_OK):
            continue
        with os.scandir(folder) as entries:
            matching = [entry for entry in entries if fnmatch.fnmatch(entry.name, first)]
        for entry in sorted(matching, key=lambda entry: entry.name):
            name = prefix + entry.name
            is_link = entry.is_symlink()
            if not (Path(entry.path).is_dir() if is_link else entry.is_dir()):
                if not rest:
                    found.add(name)
            elif not is_hidden(entry.name):
                left = segments if first == "**" else rest
                if not is_link:
                    waiting.appendleft((f"{name}/", entry.path, left))
                elif not Path(real_root).is_relative_to(target := os.path.realpath(entry.path)):
                    waiting.append((f"{name}/", target, left))
    return sorted(found)


def list_hidden_folders(root: Path) -> list[str]:
    found = []
    for folder, names, _ in os.walk(root):
        found += [Path(folder, name) for name in names if is_hidden(name)]
        names[:] = [name for name in names if not is_hidden(name)]
    return sorted(path.relative_to(root).as_posix() for path in found)
