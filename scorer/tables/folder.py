"""Labelled texts as a folder with one subfolder of files for each label."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from scorer.compute.arrays import from_strings
from scorer.errors import ScoreError
from scorer.storage.inputs import holds_table
from scorer.storage.places import Local, place_of
from scorer.tables.kinds import UNTYPED
from scorer.tables.lines import codec_name, wrong_encoding
from scorer.tables.reader import BATCH_BYTES
from scorer.tables.recognition import is_bare_parquet, is_data_name

SYSTEM_FILES = ("Thumbs.db", "desktop.ini")  # Windows leaves these in folders.
PARTITION = re.compile(r"([A-Za-z_][\w .-]*)=.*")
SCHEMA = pa.schema(
    [pa.field("text", pa.large_string()), pa.field("label", pa.large_string(), metadata=UNTYPED)]
)


def text_files(folder: Path) -> list[Path]:
    """Return the files that are rows. Hidden files, and those at the top, are not."""
    files = []
    for path in sorted(folder.glob("*/**/*")):
        parts = path.relative_to(folder).parts
        is_hidden = any(part.startswith((".", "__")) for part in parts) or path.name in SYSTEM_FILES
        if path.is_file() and not is_hidden:
            files.append(path)
    return files


def is_label_folder(name: str, names_columns: bool = False) -> bool:
    """Tell whether a folder has a subfolder of text files for each label, and no tables.

    A table beside the subfolders is ignored, unless the user has named columns.
    """
    place = place_of(name)
    if not isinstance(place, Local) or not place.is_folder():
        return False
    files = text_files(place.path)
    if not files or holds_table(place) or is_bare_parquet(Local(files[0])):
        return False
    at_top = list(place.path.glob("[!.]*")) if names_columns else []
    return not any(_is_table(path) for path in [*files, *at_top])


def read_folder(
    folder: Path, encoding: str, text: Sequence[str], label: str | None
) -> Iterator[pa.Table]:
    """Yield batches with the columns `text` and `label`.

    `text` and `label` are the column names that the user gave. A folder of texts has no columns,
    so they serve here only to recognize tables that are named like texts.
    """
    files = text_files(folder)
    labels = [path.relative_to(folder).parts[0] for path in files]
    for name in dict.fromkeys(labels):
        partition = PARTITION.fullmatch(name)
        if partition and partition[1] != (label or "label"):
            raise _not_texts(folder, f"the partition {name}")
    codec = codec_name(encoding)
    if text and label and _starts_with_header(_read_text(files[0], codec), [*text, label]):
        raise _not_texts(folder, f"the table {files[0].relative_to(folder)}")

    texts: list[str] = []
    size = 0
    for done, path in enumerate(files, 1):
        texts.append(_read_text(path, codec))
        size += len(texts[-1])
        if size >= BATCH_BYTES or done == len(files):
            columns = [from_strings(texts), from_strings(labels[done - len(texts) : done])]
            yield pa.Table.from_arrays(columns, schema=SCHEMA)
            texts, size = [], 0


def _read_text(path: Path, codec: str) -> str:
    try:
        return path.read_bytes().decode(codec)
    except UnicodeError:
        raise wrong_encoding(path, codec) from None


def _is_table(path: Path) -> bool:
    is_packed = path.suffix.lower() in (".xlsx", ".zip", ".arrow")
    return is_packed or is_data_name(path.name) or path.name == "_SUCCESS"


def _starts_with_header(content: str, names: list[str]) -> bool:
    first_line = content.partition("\n")[0].casefold()
    cells = {cell.strip() for cell in re.split(r'[,;|\t"]', first_line)}
    return cells.issuperset(name.casefold() for name in names)


def _not_texts(folder: Path, found: str) -> ScoreError:
    return ScoreError(
        f"{folder} holds {found}, but a folder of text files is read as one subfolder for each "
        "label; to read them as tables, name them with a glob that ends in .txt, in quotes."
    )
