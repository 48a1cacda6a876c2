"""Take charge of an output: find its state folder, lock it, and withdraw its `_SUCCESS`.

A run does this before its slow imports, so this module must not import NumPy or Arrow.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from scorer.errors import ScoreError
from scorer.storage.places import Local, Place, Signature, place_of, real_address

SUCCESS = "_SUCCESS"


def withdraw_previous_success(output: str) -> Signature | None:
    """Withdraw the `_SUCCESS` that an earlier run wrote, and return its signature.

    The marker stays if another run holds the lock. It also stays in a folder that has no state,
    which may belong to another program, as when -o names the input by mistake.
    """
    # The run meets the same error again once it has checked its options, and reports it then.
    with suppress(ScoreError, OSError):
        folder = place_of(output)
        if output != "-" and (folder / SUCCESS).signature() is not None:
            state = existing_state_place(folder, is_folder=True)
            if state.is_folder():
                with locked(state, folder):
                    return withdraw_success(folder)
    return None


def withdraw_success(folder: Place) -> Signature | None:
    """Delete a folder's `_SUCCESS` durably. Return its signature, or None if there was none."""
    success = folder / SUCCESS
    signature = success.signature()
    if signature is not None:
        success.delete()
        folder.sync()
    return signature


def state_place(output: Place, is_folder: bool) -> Place:
    """Name the folder for an output's state. Every link to an output folder gives the same one.

    The state lies outside an output folder if it can, because Polars reads every file in a folder.
    """
    if not is_folder:
        return _beside(place_of(output.address))
    folder = place_of(real_address(place_of(output.address)))
    return _beside(folder) if _has_room_beside(folder) else folder / ".score"


def existing_state_place(output: Place, is_folder: bool) -> Place:
    """Like `state_place`, but also find the state that version 1 kept beside a link."""
    place = state_place(output, is_folder)
    beside_link = _beside(place_of(output.address))
    if beside_link != place and beside_link.is_folder() and not place.is_folder():
        return beside_link
    return place


@contextmanager
def locked(state: Place, output: Place) -> Iterator[None]:
    """Keep other runs out. S3 has no locks, but there an object appears whole or not at all."""
    if not isinstance(state, Local):
        yield
        return
    from filelock import FileLock, Timeout

    # A file in the place of the folder, or a folder in the place of the lock, is damaged state.
    if not state.is_folder():
        with suppress(OSError):
            state.path.unlink()
    state.path.mkdir(parents=True, exist_ok=True)
    lock = state / "lock"
    if lock.is_folder():
        lock.delete()
    try:
        held = FileLock(lock.path, blocking=False).acquire()
    except Timeout:
        raise ScoreError(
            f"Another run is writing {output}; wait for it, or choose another -o."
        ) from None
    with held:
        yield


def _beside(output: Place) -> Place:
    return output.parent / f".{output.name}.score"


def _has_room_beside(folder: Place) -> bool:
    if not isinstance(folder, Local):
        return folder.parent != folder
    if os.path.ismount(folder.path) or (folder.path / ".score").is_dir():
        return False
    return not folder.path.parent.exists() or os.access(folder.path.parent, os.W_OK)
