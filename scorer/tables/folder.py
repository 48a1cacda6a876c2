"""Labelled texts as a folder with one subfolder of files for each label."""

from pathlib import Path

import pyarrow as pa

from scorer.errors import ScoreError
from scorer.tables.lines import codec_name, wrong_encoding
from scorer.tables.reader import UNTYPED

LITTER = ("Thumbs.db", "desktop.ini")  # what Windows leaves in folders


def read_folder(folder: Path, encoding: str) -> pa.Table:
    """Return the columns `text` and `label`. Hidden files, and those at the top, are no rows."""
    texts, labels, codec = [], [], codec_name(encoding)
    for path in sorted(folder.glob("*/**/*")):
        parts = path.relative_to(folder).parts
        hidden = any(part.startswith((".", "__")) for part in parts) or path.name in LITTER
        if path.is_file() and not hidden:
            try:
                texts.append(path.read_bytes().decode(codec))
            except UnicodeError:
                raise wrong_encoding(path, codec) from None
            labels.append(parts[0])
    if not texts:
        raise ScoreError(
            f"{folder} has no subfolders with files; give a folder with one subfolder of text "
            "files for each label, or a Parquet, CSV or JSON Lines file."
        )
    label = pa.field("label", pa.string(), metadata=UNTYPED)
    return pa.table([texts, labels], schema=pa.schema([("text", pa.large_string()), label]))
