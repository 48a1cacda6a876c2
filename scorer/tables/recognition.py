"""Tell which files are data, and in what format, where the extension alone does not say."""

import json
import re
from collections import defaultdict
from pathlib import PurePosixPath

from scorer.compute.parallel import ordered_map
from scorer.errors import ScoreError, UsageError, explain_os_error, listing
from scorer.storage.inputs import Found
from scorer.storage.places import Place, threads_for
from scorer.tables.compression import decompressed
from scorer.tables.extensions import COMPRESSIONS, ZIP, FileName, known_name, parse_name

HEAD_BYTES = 4096
PARQUET_MAGIC = b"PAR1"
ARROW_FILE_MAGIC = b"ARROW1\0"
ARROW_STREAM_MAGIC = b"\xff\xff\xff\xff"
# The first bytes of files that cannot be read, and of those that are read under another name.
OTHER_FORMATS = {
    b"ORC\n": "is in the ORC format; convert it to Parquet",
    b"Obj\x01": "is in the Avro format; convert it to Parquet",
    b"SEQ\x06": "is in the Hadoop sequence format; convert it to Parquet",
    b"FEA1": "is in the first Feather format; convert it to Parquet",
    b"\xd0\xcf\x11\xe0": "is an old or encrypted workbook; save it as .xlsx, with no password",
}
MISNAMED_FORMATS = {
    PARQUET_MAGIC: "is a Parquet file; end its name in .parquet",
    ARROW_FILE_MAGIC: "is an Arrow file; end its name in .arrow",
    ARROW_STREAM_MAGIC: "is an Arrow stream; end its name in .arrow",
    b"\xfd7zXZ": "is compressed with xz; end its name in .xz",
    b"BZh": "is compressed with bzip2; end its name in .bz2",
    b"PK\x03\x04": "is a workbook or a zip; end its name in .xlsx or .zip",
    b"\x1f\x8b": "is compressed with gzip; end its name in .gz",
    b"\x28\xb5\x2f\xfd": "is compressed with Zstandard; end its name in .zst",
}
FASTTEXT_LINE = re.compile(rb"\s*+(?:[^\r\n]*[ \t])?__label__\S")
# Hadoop and Spark name their parts in the first way, and Hive, Trino and Athena in the second.
PART = re.compile(r"(part-|\d{6,}_\d)[^.]*(\.c\d+)?(\.gz|\.bz2|\.xz|\.zstd?)?")


def kind_of_content(head: bytes) -> str:
    """Return the extension that suits a file's first bytes."""
    if head.startswith(PARQUET_MAGIC):
        return ".parquet"
    if head.startswith((ARROW_FILE_MAGIC, ARROW_STREAM_MAGIC)):
        return ".arrow"
    text = head.lstrip(b"\xef\xbb\xbf \t\r\n")
    if text.startswith(b"{"):
        return ".jsonl"
    if re.match(rb"\[\s*[{\]]", text):
        return ".json"
    return ".txt" if FASTTEXT_LINE.match(text) else ".csv"


def input_name(path: Place) -> FileName:
    """Work out an input's format. The file is opened only if its name does not tell."""
    if name := known_name(path.name) or _zipped_name(path):
        return name
    written = PurePosixPath(path.name)
    compression = COMPRESSIONS.get(written.suffix.lower())
    stem = written.stem if compression else written.name
    head = _head(path, compression)
    _refuse_formats(path, head, OTHER_FORMATS)
    kind = kind_of_content(head)
    has_no_extension = "." not in stem or PART.fullmatch(path.name)
    is_binary = kind in (".parquet", ".arrow")
    is_unmistakable = is_binary or kind == ".txt"
    if not (has_no_extension or is_unmistakable) or (compression and is_binary):
        return parse_name(path.name)  # This refuses the name.
    return FileName(stem, path.name[len(stem) :], kind, compression)


def refuse_binary(path: Place) -> None:
    """Say what a file is, if it failed to decode because it is not text at all."""
    _refuse_formats(path, _head(path, None), OTHER_FORMATS | MISNAMED_FORMATS)


def _refuse_formats(path: Place, head: bytes, formats: dict[bytes, str]) -> None:
    for magic, problem in formats.items():
        if head.startswith(magic):
            raise ScoreError(f"{path} {problem}.")


def is_data_name(name: str) -> bool:
    """Tell whether a file in a folder is data by its name alone."""
    own_name = name.rpartition("/")[2]
    parsed = known_name(own_name) or known_name(_without_zip(own_name))
    if parsed:
        # In a folder, a .txt file is more often a note than a table, and a workbook a report.
        return parsed.kind not in (".txt", ".xlsx")
    return bool(PART.fullmatch(own_name))


def is_bare_parquet(path: Place) -> bool:
    return "." not in path.name and _head(path, None).startswith(PARQUET_MAGIC)


def choose_data(found: Found) -> Found:
    """Keep the data among the files of a folder or a glob. Earlier results are not reported."""
    not_rows = _beside_saved_datasets(found)
    names = [name for name in found.names if not is_passed_over(name) and name not in not_rows]
    pattern = (found.pattern or "").lower()

    def is_data(name: str) -> bool:
        if is_data_name(name):
            return True
        kind = _optional_kind(name)
        try:
            return kind in pattern if kind else is_bare_parquet(found.root / name)
        except ScoreError:
            return True  # It may hold rows, so the error is reported when it is read.

    verdicts = ordered_map(is_data, names, threads_for([found.root]))
    chosen = [name for name, verdict in zip(names, verdicts, strict=True) if verdict]
    chosen = chosen or [name for name in names if _optional_kind(name) in (".xlsx", ".zip")]
    return found._replace(names=chosen, left_out=sorted(set(names) - set(chosen)))


def _beside_saved_datasets(found: Found) -> set[str]:
    """Name the files that Hugging Face's `datasets` keeps beside a data set's rows.

    They are its descriptions, and Arrow files that `state.json` does not list, such as the cached
    results of `map` and the shards of an earlier save.
    """
    arrow_files = defaultdict(list)
    for name in found.names:
        if name.endswith(".arrow"):
            arrow_files[PurePosixPath(name).parent].append(name)
    names = set(found.names) if arrow_files else set()
    not_rows = set()
    for folder, files in arrow_files.items():
        info, state = folder / "dataset_info.json", folder / "state.json"
        if str(info) not in names:
            continue
        not_rows |= {str(info), str(state), str(folder.parent / "dataset_dict.json")}
        if str(state) in names:
            shards = {str(folder / shard) for shard in _listed_shards(found.root / str(state))}
            if missing := sorted(shards - names):
                raise ScoreError(
                    f"{found.root / str(state)} lists {listing(missing, 3)}, which cannot be "
                    "found; copy the whole data set, or save it again."
                )
            not_rows |= set(files) - shards
    return not_rows


def _listed_shards(state: Place) -> list[str]:
    try:
        with state.open() as file:
            return [str(shard["filename"]) for shard in json.loads(file.read())["_data_files"]]
    except (ValueError, KeyError, TypeError):
        raise ScoreError(
            f"{state} does not list the files of its data set; save the data set again."
        ) from None


def _optional_kind(name: str) -> str | None:
    """Return the extension of a file that is data only on request, such as .txt or .xlsx."""
    parsed = known_name(name)
    if parsed:
        return parsed.kind
    return ".zip" if name != _without_zip(name) else None


def is_passed_over(name: str) -> bool:
    """Recognise score's own results, and the lock file of a workbook that is open in Excel."""
    parsed = known_name(name)
    return parsed is not None and (parsed.stem.endswith(".scored") or parsed.stem.startswith("~$"))


def _without_zip(name: str) -> str:
    return name[: -len(".zip")] if name.lower().endswith(".zip") else name


def _zipped_name(path: Place) -> FileName | None:
    stem = _without_zip(path.name)
    if stem == path.name:
        return None
    inner = known_name(stem)
    if inner:
        stem = inner.stem
    else:
        from scorer.tables.archive import only_member, opened_zip

        with path.open() as file, opened_zip(path, file) as archive:
            inner = known_name(only_member(path, archive).filename)
    if inner is None or inner.compression:
        raise UsageError(f"{path} holds no plain data file; unzip it first.")
    return FileName(stem, path.name[len(stem) :], inner.kind, ZIP)


def _head(path: Place, compression: str | None) -> bytes:
    try:
        with path.open() as file:
            stream = decompressed(file, compression) if compression and file.size() else file
            return bytes(stream.read(HEAD_BYTES))
    except (OSError, EOFError) as error:
        raise ScoreError(f"{path} cannot be read: {explain_os_error(error)}") from error
