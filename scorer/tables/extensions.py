"""What a file's name says of its format and compression."""

from typing import NamedTuple

from scorer.errors import UsageError

FORMATS = {
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt"], "csv"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
    ".xlsx": "xlsx",
    **dict.fromkeys([".arrow", ".arrows", ".feather", ".ipc"], "arrow"),  # Only an input has it.
}
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd", ".zstd": "zstd"}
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

    @property
    def for_output(self) -> "FileName":
        """The name and format of this input's results, unless the user asks for others."""
        if self.format == "arrow":
            return parse_name(f"{self.stem}.parquet")
        if as_written := known_name(self.stem + self.extension):
            return as_written
        # The input is a zip, or its format was told from its content.
        suffixes = [suffix for suffix, method in COMPRESSIONS.items() if method == self.compression]
        return parse_name("".join([self.stem, self.kind, *suffixes[:1]]))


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
    """Parse a name that must tell a format that can be written."""
    parsed = known_name(name)
    if parsed and parsed.format != "arrow":
        return parsed
    cause = "means Arrow, which is read but not written" if parsed else "does not tell its format"
    raise UsageError(f"The name {name} {cause}; end it in .parquet, .csv, .tsv or .jsonl.")


def _split_suffix(name: str) -> tuple[str, str]:
    """Return the stem, and the suffix in lower case. `pathlib` is too slow for many files."""
    stem, dot, suffix = name.rpartition(".")
    return (stem, dot + suffix.lower()) if stem else (name, "")
