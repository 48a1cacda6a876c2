"""The log of a Delta table, which says which of the files in its folder hold its current rows."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from scorer.errors import ScoreError, first_sentence, listing
from scorer.storage.places import URL, Local, Place, is_below, real_address

# These features change nothing in how a live file is read, or are checked one by one below.
HONOURED_FEATURES = {
    "timestampNtz",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "columnMapping",
    "deletionVectors",
}
EXPORT = "export its current rows as plain Parquet, and name those"


class DeltaFile(NamedTuple):
    """What the log says of one live file."""

    schema: pa.Schema  # The table's columns, of which an older file may lack some.
    partition: dict[str, pa.Scalar]


class DeltaTable:
    """The latest version of a table."""

    def __init__(self, folder: Place) -> None:
        self.folder = folder
        self._prefixes = [f"{address}/" for address in (folder.address, real_address(folder))]
        schema, actions = _read_log(folder)
        self.live: dict[str, DeltaFile] = {}
        for row, path in enumerate(actions["path"].to_pylist()):
            if URL.match(path) or path.startswith(("/", "../", "file:")):
                raise _unsupported(folder, "files outside its folder, as a shallow clone does")
            has_partition = "partition" in actions.column_names
            partition = dict(actions["partition"][row]) if has_partition else {}
            self.live[unquote(path)] = DeltaFile(schema, partition)

    def name_of(self, addresses: Sequence[str]) -> str | None:
        """Return a file's name in the table, or None if none of its addresses lies there."""
        for address in addresses:
            for prefix in self._prefixes:
                if address.startswith(prefix):
                    return address.removeprefix(prefix)
        return None

    def check_complete(self, root: Place) -> None:
        """Refuse the table if a live file that belongs below `root` is not there."""
        inside = self.name_of([f"{root.address}/", f"{real_address(root)}/"])
        if inside is None and not is_below(real_address(self.folder), real_address(root)):
            return
        prefix = inside or ""
        present = {prefix + name for name in (root if inside else self.folder).files()}
        missing = [name for name in self.live if name.startswith(prefix) and name not in present]
        if missing:
            raise ScoreError(
                f"The Delta table {self.folder} lacks {listing(missing, 3)}, which its log lists; "
                "restore what is missing, or repair the table."
            )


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
            f"repair it, or {EXPORT}."
        ) from error
    has_vectors = "deletionVectors" in features
    if "deletion_vector" in actions.column_names:
        has_vectors = actions["deletion_vector"].null_count < len(actions)
    if has_vectors:
        raise _unsupported(folder, "deletion vectors")
    return schema, actions


def _check_features(folder: Place, table: Any) -> set[str]:
    features = set(table.protocol().reader_features or ())
    if unknown := features - HONOURED_FEATURES:
        raise _unsupported(folder, f"the feature {listing(sorted(unknown))}")
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        raise _unsupported(folder, "column mapping")
    return features


def _storage_options(folder: Place) -> dict[str, str] | None:
    """Send deltalake to the endpoint that serves the files. It reads the other AWS_ variables."""
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if isinstance(folder, Local) or not endpoint:
        return None
    return {"AWS_ENDPOINT_URL": endpoint, "AWS_ALLOW_HTTP": "true"}


def _unsupported(folder: Place, what: str) -> ScoreError:
    return ScoreError(f"The Delta table {folder} uses {what}, which score cannot read; {EXPORT}.")
