"""Find out that a report cannot be written before the work that fills it, not after."""

from contextlib import suppress
from pathlib import Path

from scorer.errors import ScoreError, first_sentence
from scorer.model.file import Name
from scorer.storage.publish import published


class _Rehearsal(Exception):
    """Abandons a draft, so that nothing is published."""


def check_writable(name: Name) -> None:
    """Start to publish a file, and then give up, which leaves any existing file as it was."""
    try:
        with suppress(_Rehearsal), published(Path(name)):
            raise _Rehearsal
    except OSError as error:
        raise ScoreError(
            f"{name} cannot be written ({first_sentence(error)}); name another place."
        ) from error
