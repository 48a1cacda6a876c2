"""What a file's name says of its format and compression."""

from typing import NamedTuple

from scorer.errors import UsageError

FORMATS = {
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt"], "csv"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
    ".xlsx": "xlsx",
}
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
ZIP = "zip"  # Only an input has this compression.


class FileName(NamedTuple):
    stem: str
    extension: str  # The extension as written, with that of the compression.
    kind: str  # The format's extension, in lower case.
    compression: str | None

    @property
    def format(self) -> str:
        return FORMATS[self.kind]

    @property
    def delimiter(self) -> str:
        return "\t" if self.kind in (".tsv", ".tab") else ","


def known_name(name: str) -> FileName | None:
    name = name.rpartition("/")[2]
    inner, suffix = _split_suffix(name)
    compression = COMPRESSIONS.get(suffix)
    stem, kind = _split_suffix(inner if compression else name)
    if kind not in FORMATS:
        return None
    if compression and FORMATS[kind] not in ("csv", "jsonl"):
        return None
    return FileName(stem, name[len(stem) :], kind, compression)


def parse_name(name: str) -> FileName:
    if parsed := known_name(name):
        return parsed
    raise UsageError(
        f"The name {name} does not tell its format; end it in .parquet, .csv, .tsv or .jsonl."
    )


def _split_suffix(name: str) -> tuple[str, str]:
    """Return the stem, and the suffix in lower case. `pathlib` is too slow for many files."""
    stem, dot, suffix = name.rpartition(".")
    return (stem, dot + suffix.lower()) if stem else (name, "")
