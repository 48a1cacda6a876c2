"""Labelled texts as a folder with one subfolder of files for each label."""

import re
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from scorer.errors import ScoreError
from scorer.tables.extensions import known_name
from scorer.tables.lines import codec_name, wrong_encoding
from scorer.tables.reader import UNTYPED

LITTER = ("Thumbs.db", "desktop.ini")  # Windows leaves these in folders.
PARTITION = re.compile(r"([A-Za-z_][\w .-]*)=.*")
PART_FILE = re.compile(r"part-([mr]-)?\d{5}.*|_SUCCESS")  # Spark and Hadoop write these.


def text_files(folder: Path) -> list[Path]:
    """Return the files that are rows. Hidden files, and those at the top, are not."""
    files = []
    for path in sorted(folder.glob("*/**/*")):
        parts = path.relative_to(folder).parts
        is_hidden = any(part.startswith((".", "__")) for part in parts) or path.name in LITTER
        if path.is_file() and not is_hidden:
            files.append(path)
    return files


def read_folder(folder: Path, encoding: str, text: Sequence[str], label: str | None) -> pa.Table:
    """Return the columns `text` and `label`.

    `text` and `label` are the column names that the user gave. A folder of texts has no columns,
    so they serve here only to recognize a folder of tables, whose files must not become rows.
    """
    files = text_files(folder)
    at_top = sorted(folder.glob("[!.]*")) if text or label else []
    for path in [*files, *at_top]:
        if _is_table(path.name):
            raise _not_texts(folder, f"the table {path.relative_to(folder)}")
    if not files:
        raise ScoreError(
            f"{folder} has no subfolders with files; give a folder with one subfolder of text "
            "files for each label, or a Parquet, CSV or JSON Lines file."
        )
    labels = [path.relative_to(folder).parts[0] for path in files]
    for name in dict.fromkeys(labels):
        partition = PARTITION.fullmatch(name)
        if partition and partition[1] != (label or "label"):
            raise _not_texts(folder, f"the partition {name}")

    codec = codec_name(encoding)
    texts = [_read_text(path, codec) for path in files]
    if text and label and _starts_with_header(texts[0], [*text, label]):
        raise _not_texts(folder, f"the table {files[0].relative_to(folder)}")
    label_field = pa.field("label", pa.string(), metadata=UNTYPED)
    return pa.table([texts, labels], schema=pa.schema([("text", pa.large_string()), label_field]))


def _read_text(path: Path, codec: str) -> str:
    try:
        return path.read_bytes().decode(codec)
    except UnicodeError:
        raise wrong_encoding(path, codec) from None


def _is_table(name: str) -> bool:
    parsed = known_name(name)
    return bool(PART_FILE.fullmatch(name) or (parsed and parsed.kind != ".txt"))


def _starts_with_header(content: str, names: list[str]) -> bool:
    first_line = content.partition("\n")[0].casefold()
    cells = {cell.strip() for cell in re.split(r'[,;|\t"]', first_line)}
    return cells.issuperset(name.casefold() for name in names)


def _not_texts(folder: Path, found: str) -> ScoreError:
    return ScoreError(
        f"{folder} holds {found}, but a folder is read only as one subfolder of text files for "
        "each label; to use --text and --label on tables, put their rows in one file."
    )
