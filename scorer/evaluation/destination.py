"""Find out that a report cannot be written before the work that fills it, not after."""

import os
import tempfile
from pathlib import Path

from scorer.errors import ScoreError, UsageError, first_sentence
from scorer.model.file import Name


def check_writable(name: Name) -> None:
    """Try to make a file where the report, or its first missing folder, would go."""
    text = os.fspath(name)
    # `Path` has turned the two slashes of a URL into one.
    scheme, colon, _ = text.partition(":/")
    if colon and len(scheme) > 1 and "/" not in scheme:
        raise UsageError(f"A report cannot be written to a {scheme}:// URL; name a local file.")
    path = Path(os.path.realpath(name))
    try:
        if path.exists() and not path.is_file():
            raise ScoreError(f"{text} is not a regular file; name another place for the report.")
        nearest = next(folder for folder in path.parents if folder.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise ScoreError(
            f"{text} cannot be written ({first_sentence(error)}); name another place."
        ) from error
