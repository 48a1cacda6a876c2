"""Remove the `_SUCCESS` marker of an output folder. Only `folder.py` writes it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from scorer.errors import ScoreError
from scorer.jobs.plan import means_folder
from scorer.jobs.state import OutputLocked, StateFolder
from scorer.storage.places import place_of

SUCCESS = "_SUCCESS"


def withdraw_success(folders: Iterable[StateFolder]) -> None:
    for folder in folders:
        success = folder.output / SUCCESS
        if success.signature() is not None:
            success.delete()
            folder.output.sync()


@contextmanager
def no_success_after_failure(
    output: str | os.PathLike[str] | None, dry_run: bool
) -> Iterator[None]:
    """Withdraw `_SUCCESS` if the run fails, however early.

    Otherwise a job that waits for the marker would take an earlier run's files for this one's.
    """
    try:
        yield
    except OutputLocked:
        raise  # The marker is for the other run to decide.
    except Exception:
        if output is not None and not dry_run:
            with suppress(ScoreError, OSError):  # The run's own failure is the one to report.
                _withdraw_if_ours(os.fspath(output))
        raise


def _withdraw_if_ours(output: str) -> None:
    """A folder without state may be another program's, as when -o names the input by mistake."""
    if not means_folder(output):
        return
    state = StateFolder(place_of(output), is_folder=True)
    if state.folder.is_folder() and (state.output / SUCCESS).signature() is not None:
        with state.locked():
            withdraw_success([state])
