"""Find an output's state folder, lock it, and withdraw its `_SUCCESS`.

A run does this before its slow imports, so this module must not import NumPy or Arrow.
"""

import os
import posixpath
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress

from scorer.errors import ScoreError
from scorer.jobs.shard import Shard
from scorer.storage.places import Local, Place, Signature, place_of, real_address

SUCCESS = "_SUCCESS"
SHARDS = "shards"  # This folder of the state has each shard's lock and backlog.
# An output folder and its folder of rejects are partners. This file of each one's state names the
# other, so that their markers are withdrawn together, whatever a later run's options are.
PARTNER = "partner"


def withdraw_previous_success(output: str, shard: Shard | None) -> Signature | None:
    """Withdraw the `_SUCCESS` that an earlier run wrote, and return its signature.

    The marker stays if another run holds the lock. It also stays in a folder that has no state,
    which may belong to another program, as when -o names the input by mistake.
    """
    # The run meets the same error again once it has checked its options, and reports it then.
    with suppress(ScoreError, OSError):
        folder = place_of(output)
        if output != "-" and ((folder / SUCCESS).signature() is not None or partner_of(folder)):
            state = existing_state_place(folder, is_folder=True)
            if state.is_folder():
                with locked(state, folder, shard):
                    return withdraw_success(folder)
    return None


def withdraw_success(folder: Place) -> Signature | None:
    """Delete the `_SUCCESS` of a folder and of its partner, durably.

    Return the signature of the folder's own, or None if there was none.
    """
    partner = partner_of(folder)
    signature = (folder / SUCCESS).signature()
    if signature is not None:
        (folder / SUCCESS).delete()
    with suppress(ScoreError, OSError):  # The rejects of earlier runs may be out of reach.
        if partner and (partner / SUCCESS).signature() is not None:
            (partner / SUCCESS).delete()
            partner.sync()
    if signature is not None:
        folder.sync()
    return signature


def partner_of(folder: Place) -> Place | None:
    """Return the folder that this one names as its partner, if that one names this one too."""
    partner = _named_partner(folder)
    named_back = partner and _named_partner(partner)
    return partner if named_back and real_address(named_back) == real_address(folder) else None


def store_partner(folder: Place, partner: Place | None) -> None:
    """Local partners are named by a relative path, so that the two can be moved together."""
    state = existing_state_place(folder, is_folder=True)
    named = _named_partner(folder)
    if (named and named.address) == (partner and real_address(partner)):
        return
    (state / PARTNER).delete()
    if partner:
        name = real_address(partner)
        if name[:1] == real_address(folder)[:1] == "/":
            name = posixpath.relpath(name, real_address(folder))
        state.remove_drafts([PARTNER])
        with (state / PARTNER).published() as file:
            file.write(os.fsencode(name))
    state.sync()


def _named_partner(folder: Place) -> Place | None:
    # Whatever the damage, the next run that writes `_SUCCESS` stores the name again.
    with suppress(ScoreError, OSError, ValueError):
        stored = existing_state_place(folder, is_folder=True) / PARTNER
        if isinstance(stored, Local) and not stored.path.is_file():
            return None
        with stored.path.open("rb") if isinstance(stored, Local) else stored.open() as file:
            name = os.fsdecode(file.read())
        if name.startswith("../"):
            name = posixpath.normpath(posixpath.join(real_address(folder), name))
        return place_of(real_address(place_of(name)))
    return None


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
def locked(state: Place, output: Place, shard: Shard | None) -> Iterator[None]:
    """Keep other runs out, apart from the other shards of the same total.

    S3 has no locks, but there an object appears whole or not at all.
    """
    if not isinstance(state, Local):
        yield
        return
    from filelock import FileLock

    _make_folder(state)
    with ExitStack() as held:
        if shard is None:
            held.enter_context(_lock(state / "lock", output))
            _test_shard_locks(state, output, None)
        else:
            # A shard holds the main lock only while it takes its own. Shards wait for their turn
            # to do so, or each would take the others for a run on the whole output.
            with FileLock((state / "turn.lock").path), _lock(state / "lock", output):
                _make_folder(state / SHARDS)
                _test_shard_locks(state, output, f"-of-{shard.total}.lock")
                held.enter_context(_lock(state / SHARDS / f"{shard.file_stem}.lock", output))
        yield


def _make_folder(folder: Local) -> None:
    if os.path.lexists(folder.path) and not folder.is_folder():  # That is damaged state.
        with suppress(OSError):
            folder.path.unlink()
    folder.path.mkdir(parents=True, exist_ok=True)


def _lock(place: Local, output: Place) -> AbstractContextManager[object]:
    from filelock import FileLock, Timeout

    if place.is_folder():  # That is damaged state.
        place.delete()
    try:
        return FileLock(place.path, blocking=False).acquire()
    except Timeout:
        raise ScoreError(
            f"Another run is writing {output}; wait for it, or choose another -o."
        ) from None


def _test_shard_locks(state: Local, output: Place, own_ending: str | None) -> None:
    """Raise an error if a shard is at work, unless the name of its lock has `own_ending`."""
    for path in (state / SHARDS).path.glob("*.lock"):
        if not (own_ending and path.name.endswith(own_ending)):
            with _lock(Local(path), output):
                pass


def _beside(output: Place) -> Place:
    return output.parent / f".{output.name}.score"


def _has_room_beside(folder: Place) -> bool:
    if not isinstance(folder, Local):
        return folder.parent != folder
    if os.path.ismount(folder.path) or (folder.path / ".score").is_dir():
        return False
    return not folder.path.parent.exists() or os.access(folder.path.parent, os.W_OK)
