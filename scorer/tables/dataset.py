"""A data set: the files that a user means by the names of files, folders and globs."""

import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from scorer.compute.parallel import ordered_map
from scorer.errors import ScoreError, UsageError, explain_os_error, listing
from scorer.storage.inputs import InputFiles, find_files
from scorer.storage.places import Local, Place, place_of, threads_for
from scorer.storage.publish import is_stream
from scorer.tables.extensions import FileName
from scorer.tables.folder import is_label_folder, text_files
from scorer.tables.recognition import choose_data, input_name
from scorer.tables.source import Source

log = logging.getLogger(__name__)

Names: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

# Each option that describes a file, with its flags and the formats on which it has an effect.
OPTION_FORMATS = {
    "encoding": ("--encoding", {"csv", "jsonl"}),
    "header": ("--no-header", {"csv", "xlsx"}),
    "delimiter": ("--delimiter", {"csv"}),
    "quotes": ("--quotes or --no-quotes", {"csv"}),
    "backslash_escapes": ("--backslash-escapes", {"csv"}),
    "sheet": ("--sheet", {"xlsx"}),
}


class NameList(tuple[str, ...]):
    """The names of a data set, which read well in a message."""

    def __str__(self) -> str:
        more = f" and {len(self) - 3:,} more" if len(self) > 3 else ""
        return ", ".join(self[:3]) + more


def list_names(names: Names) -> NameList:
    several = [names] if isinstance(names, str | os.PathLike) else names
    return NameList(os.fspath(name) for name in several)


def find_inputs(names: Names) -> InputFiles:
    """Find the data files, and tell the user of any others that lie among them."""
    listed = list_names(names)
    inputs = find_files(listed, choose_data)
    for name, found in zip(listed, inputs.found, strict=False):
        if found.left_out:
            log.warning(
                "%s: not Parquet, CSV or JSON Lines, so left out: %s.",
                name,
                listing(found.left_out, 5),
            )
    return inputs


def is_pipe(name: str) -> bool:
    place = place_of(name)
    return name == "-" or (isinstance(place, Local) and is_stream(place.path))


def is_many(inputs: InputFiles) -> bool:
    return len(inputs.found) > 1 or inputs.found[0].pattern is not None


def describe(files: list[Place], inputs: InputFiles) -> list[Source]:
    """Make the sources of one data set from some of the files that were found."""
    if not is_many(inputs):
        return [Source.of(file) for file in files]

    def part(file: Place) -> Source:
        try:
            return Source(file, input_name(file), *inputs.describe(file), is_part=True)
        except ScoreError as error:
            fault = str(error)
        except OSError as error:
            fault = explain_os_error(error)
        # The file fails in its own turn, so that it does not stop the others.
        return Source(file, FileName(file.name, "", ".csv", None), is_part=True, fault=fault)

    return _with_usual_format(list(ordered_map(part, files, threads_for(files))))


def find_sources(names: Names) -> list[Source]:
    """Describe the files of a data set, and tell the user of those that are left out."""
    return _all_sources(find_inputs(names))


def list_sources(names: Names) -> list[Source]:
    """Describe the files of a data set, with no message."""
    return _all_sources(find_files(list_names(names), choose_data))


def largest_source(names: Names) -> Source:
    """Choose the file that best stands for a data set, in a benchmark."""
    return max(list_sources(names), key=_size)


def guarding_files(*data_sets: Names | None) -> list[Path]:
    """List the local files of some data sets, whose permissions limit those of what quotes them.

    Of the files in one folder that have the same permissions, only one is listed.
    """
    examples = {}
    for name in [name for names in data_sets for name in list_names(names or ())]:
        place = place_of(name)
        if not isinstance(place, Local):
            continue
        files = text_files(place.path) if is_label_folder(name) else []
        # A folder of texts may have tables too, and which are read depends on the options.
        with suppress(ScoreError):  # Reading the rows reports a name that is wrong.
            for found in find_files([name], choose_data).found:
                files += [place.path for place in found.files if isinstance(place, Local)]
        for file in files:
            status = file.stat()
            examples[file.resolve().parent, status.st_mode, status.st_gid] = file
    return list(examples.values())


def refuse_idle_options(names: Sequence[str], options: Mapping[str, Any]) -> None:
    """Refuse a reading option that has no effect on any of these inputs or the joined file."""
    given = [option for option in OPTION_FORMATS if option in options]
    if not given:
        return
    formats = set()
    for name in [*names, *list_names(options.get("join", ()))]:
        if is_pipe(name) or is_label_folder(name):
            return  # A pipe can be read only once, and such a folder has checks of its own.
        sources = list_sources(name)
        if any(source.fault for source in sources):
            return  # That file may be the one that the option describes.
        formats |= {source.name.format for source in sources}
    for option in given:
        flags, described = OPTION_FORMATS[option]
        if not formats & described:
            kind = {"encoding": "a text file", "sheet": "a workbook"}.get(option, "a CSV file")
            raise UsageError(f"{flags} describes {kind}, and no input is one; leave it out.")


def _all_sources(inputs: InputFiles) -> list[Source]:
    files = [file for found in inputs.found for file in found.files]
    if not files:
        raise ScoreError(f"{inputs.logs[0]} has no current rows there; check the name.")
    return describe(files, inputs)


def _size(source: Source) -> int:
    signature = source.place.signature()
    return int(signature[0]) if signature else 0


def _with_usual_format(sources: list[Source]) -> list[Source]:
    """Give a part whose name and bytes tell no format the usual format of the others."""
    kinds = Counter(source.name.kind for source in sources if _has_format(source))
    if not kinds:
        return sources
    [(kind, _)] = kinds.most_common(1)
    return [
        source if _has_format(source) else replace(source, name=source.name._replace(kind=kind))
        for source in sources
    ]


def _has_format(source: Source) -> bool:
    return not source.fault and bool(source.name.extension or _size(source))
