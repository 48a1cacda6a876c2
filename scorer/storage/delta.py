"""Delta tables, whose log says which of the files in their folder hold the current rows.

Other modules see only a `TableLog`: the table's columns, and its files with their partition values.
"""

import glob
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from scorer.compute.arrays import from_strings
from scorer.compute.parallel import ordered_map
from scorer.errors import ScoreError, first_sentence, listing
from scorer.storage.listing import Partition, matches, partition_folder, partition_of
from scorer.storage.places import (
    URL,
    Local,
    Place,
    folders_above,
    is_below,
    place_of,
    real_address,
    threads_for,
)

# These features do not affect how a file is read, or are refused below only when in use.
KNOWN_FEATURES = {
    "timestampNtz",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "columnMapping",
    "deletionVectors",
}
REMEDY = "export its current rows as plain Parquet, and name those"


class TableLog:
    """The latest version of a table."""

    def __init__(self, folder: Place) -> None:
        self.folder = folder
        self._prefixes = [f"{address}/" for address in (folder.address, real_address(folder))]
        self.schema, actions = _read_log(folder)
        paths = actions["path"].to_pylist()
        if any(URL.match(path) or path.startswith(("/", "../", "file:")) for path in paths):
            raise _unsupported(folder, "files outside its folder, as a shallow clone does")
        # Each live file's partition values, by its name in the table.
        self.live: dict[str, Partition] = {unquote(path): {} for path in paths}
        if "partition" in actions.column_names:
            values = actions["partition"]
            for field, column in zip(values.type, values.flatten(), strict=True):
                for path, text in zip(paths, column.cast(pa.string()).to_pylist(), strict=True):
                    self.live[unquote(path)][field.name] = text

    def __str__(self) -> str:
        return f"The Delta table {self.folder}"

    def name_of(self, addresses: Sequence[str]) -> str | None:
        """Return a file's name in the table, or None if none of its addresses lies there."""
        for address in addresses:
            for prefix in self._prefixes:
                if address.startswith(prefix):
                    return address.removeprefix(prefix)
        return None

    def check_complete(self, root: Place) -> None:
        """Refuse the table if a live file that belongs below `root` is not there."""
        inside = self._folder_name(root)
        if inside is None and not is_below(real_address(self.folder), real_address(root)):
            return
        prefix = inside or ""
        present = {prefix + name for name in (root if inside else self.folder).files()}
        missing = [name for name in self.live if name.startswith(prefix) and name not in present]
        if missing:
            raise ScoreError(
                f"{self} lacks {listing(missing, 3)}, which its log lists; "
                "restore what is missing, or repair the table."
            )

    def files_of_partitions(self, root: Place, pattern: str) -> list[str]:
        """List the live files that a search would find if each lay in its partition's folder.

        A file's folder may have any name, such as `month=01` for the month 1, or a random one.
        """
        inside = self._folder_name(root)
        if inside is not None:
            search, table = glob.escape(inside) + pattern, ""
        elif is_below(self.folder.address, root.address):
            search, table = pattern, self.folder.address.removeprefix(f"{root.address}/") + "/"
        else:
            return []
        named = partition_of(f"{inside or ''}{pattern}/")
        logged = {
            key: self._as_logged(key, text)
            for key, text in named.items()
            if key in self.schema.names and not glob.has_magic(text or "")
        }
        found = []
        for name, partition in self.live.items() if named else ():
            if logged.items() <= partition.items():
                spelled = partition | {key: named[key] for key in logged}
                folders = [partition_folder(key, text) for key, text in spelled.items()]
                usual_name = table + "/".join([*folders, name.rpartition("/")[2]])
                if matches(_unescaped(usual_name), _unescaped(search)):
                    found.append(name)
        return found

    def _folder_name(self, folder: Place) -> str | None:
        return self.name_of([f"{folder.address}/", f"{real_address(folder)}/"])

    def _as_logged(self, key: str, text: str | None) -> str | None:
        """Spell a partition value as `live` does, so that the month `01` becomes `1`."""
        if text is not None and key in self.schema.names:
            with suppress(pa.ArrowException):
                value = from_strings([text]).cast(self.schema.field(key).type)
                return str(value.cast(pa.string())[0])
        return text


def log_folder(folder: Place) -> Place:
    return folder / "_delta_log"


def logs_above(addresses: Iterable[str]) -> list[TableLog]:
    """Read the log of each table that holds one of these files. The innermost comes first."""
    samples = {address.rpartition("/")[0]: address for address in addresses}
    above = {folder for file in samples.values() for folder in folders_above(place_of(file))}
    folders = sorted(above, key=str, reverse=True)
    formats = list(ordered_map(_table_format, folders, threads_for(folders)))
    logs = []
    for folder, table_format in zip(folders, formats, strict=True):
        if table_format == "Delta":
            logs.append(TableLog(folder))
        elif table_format:
            raise ScoreError(
                f"{folder} is a table in {table_format} format, whose files still hold deleted "
                f"rows; {REMEDY}."
            )
    return logs


def _table_format(folder: Place) -> str | None:
    with suppress(OSError):  # The folders above an input may be closed to this user.
        if log_folder(folder).is_folder():
            return "Delta"
        if (folder / ".hoodie").is_folder():
            return "Hudi"
        metadata = folder / "metadata"
        names = metadata.files("*.metadata.json*") if metadata.is_folder() else []
        if any(re.match(r"v\d+\.|\d+-", name) for name in names):
            return "Iceberg"
    return None


def _unescaped(path: str) -> str:
    """Undo the escapes in folders' names, on which writers differ. An escaped slash stays so."""
    return "/".join(unquote(part).replace("/", "%2F") for part in path.split("/"))


def _read_log(folder: Place) -> tuple[pa.Schema, pa.Table]:
    """Return the table's columns, and a row for each live file."""
    try:
        import deltalake
    except ModuleNotFoundError:
        raise ScoreError(
            f"{folder} is a Delta table, which needs deltalake; in score's folder, run: "
            "pip install '.[delta]'"
        ) from None

    location = folder.path.absolute().as_uri() if isinstance(folder, Local) else folder.address
    try:
        table = deltalake.DeltaTable(location, storage_options=_storage_options(folder))
        features = _check_features(folder, table)
        schema = pa.schema(table.schema().to_arrow())
        actions = pa.RecordBatchReader.from_stream(table.get_add_actions()).read_all()
    except (deltalake.exceptions.DeltaError, OSError, ValueError) as error:
        raise ScoreError(
            f"The log of the Delta table {folder} cannot be read ({first_sentence(error, 200)}); "
            f"repair it, or {REMEDY}."
        ) from error
    has_vectors = "deletionVectors" in features
    if "deletion_vector" in actions.column_names:
        has_vectors = actions["deletion_vector"].null_count < len(actions)
    if has_vectors:
        raise _unsupported(folder, "deletion vectors")
    return schema, actions


def _check_features(folder: Place, table: Any) -> set[str]:
    features = set(table.protocol().reader_features or ())
    if unknown := features - KNOWN_FEATURES:
        raise _unsupported(folder, f"the feature {listing(sorted(unknown))}")
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        raise _unsupported(folder, "column mapping")
    return features


def _storage_options(folder: Place) -> dict[str, str] | None:
    """Send deltalake to the endpoint and the region that serve the files."""
    if isinstance(folder, Local):
        return None
    from scorer.storage.s3 import Remote

    assert isinstance(folder, Remote)
    options = {"AWS_REGION": folder.region}
    if folder.endpoint:
        options |= {"AWS_ENDPOINT_URL": folder.endpoint, "AWS_ALLOW_HTTP": "true"}
    return options


def _unsupported(folder: Place, what: str) -> ScoreError:
    return ScoreError(f"The Delta table {folder} uses {what}, which score cannot read; {REMEDY}.")
