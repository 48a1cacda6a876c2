"""Find out that a report cannot be written before the work that fills it, not after."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from scorer.errors import ScoreError, UsageError, first_sentence
from scorer.model.file import Name
from scorer.storage.publish import published


class _AbandonDraft(Exception):
    """Raised inside `published`, so that nothing is published."""


def check_writable(name: Name, inputs: Iterable[Name | None]) -> None:
    """Start to publish a file, and then give up, which leaves any existing file as it was."""
    if Path(name).resolve() in {Path(read).resolve() for read in inputs if read}:
        raise UsageError(f"{name} would replace an input, a model or the baseline; name another.")
    try:
        with suppress(_AbandonDraft), published(Path(name)):
            raise _AbandonDraft
    except OSError as error:
        raise ScoreError(
            f"{name} cannot be written ({first_sentence(error)}); name another place."
        ) from error
