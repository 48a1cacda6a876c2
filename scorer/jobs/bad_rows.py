"""The file of `--bad-rows`: every input's malformed rows, as they were written."""

import shutil
from collections.abc import Iterable
from contextlib import ExitStack

from scorer.errors import ScoreError, UsageError
from scorer.jobs.plan import FilePair, Plan
from scorer.jobs.receipt import Receipt, mark_of
from scorer.jobs.state import OutputState, StateFolder
from scorer.storage.listing import is_hidden
from scorer.storage.places import Local, Place, is_below, lies_in, real_address, real_addresses
from scorer.storage.publish import is_stream


class BadRows:
    def __init__(self, place: Place, plan: Plan, overwrite: bool) -> None:
        address = real_address(place)
        in_use = real_addresses([plan.output, *(files.source for files in plan.files)])
        if any(is_below(address, other) for other in in_use) or (
            not is_hidden(place.name) and any(lies_in(place, root) for root in plan.folders)
        ):
            raise UsageError(f"{place} is among the inputs or outputs; put --bad-rows elsewhere.")
        if place.is_folder():
            raise UsageError(f"{place} is a folder; give --bad-rows the name of a file.")
        self._place = place
        # The receipt names the output as this file's source. A pipe or a device needs none.
        self._state = None
        if isinstance(place, Local) and is_stream(place.path):
            return
        self._state = StateFolder(place, is_folder=False).state_of(FilePair(plan.output, place))
        signature = place.signature()
        receipt = self._state.receipt()
        is_ours = self._state.has_same_source(receipt) if receipt else self._state.is_damaged()
        if signature and signature[0] and not (overwrite or is_ours):
            raise ScoreError(
                f"{place} does not hold the bad rows of this output; pass --overwrite to replace "
                "it, or change --bad-rows."
            )

    def gather(
        self, current: list[OutputState], earlier: Iterable[OutputState], inputs: list[Place]
    ) -> None:
        """Write the rows of this run's files, and those of earlier files in the same output."""
        states = current + [state for state in earlier if _has_bad_rows(state)]
        # Stored rows keep the permissions of their input, even once that is gone.
        inputs = inputs + [state.bad_rows for state in states]
        inputs += [state.files.source for state in states]
        self._place.parent.remove_drafts([self._place.name])
        with ExitStack() as publishing:
            file = publishing.enter_context(self._place.published(inputs))
            for state in sorted(states, key=lambda state: state.name):
                with state.bad_rows.open() as rows:
                    shutil.copyfileobj(rows, file)
            if own := self._state:
                receipt = Receipt(source=own.source, location=own.location, mark=mark_of(file))
                own.record(receipt, inputs, publishing)
        if self._state:
            self._state.sync()


def _has_bad_rows(state: OutputState) -> bool:
    try:
        receipt = state.receipt()
        return bool(receipt and receipt.bad_rows and state.has_bad_rows_of(receipt))
    except (OSError, ScoreError):  # The run reports this file already.
        return False
