"""The file of `--bad-rows`: every input's malformed rows, as they were written."""

import shutil
from contextlib import ExitStack

from scorer.errors import ScoreError, UsageError
from scorer.jobs.options import Options
from scorer.jobs.plan import FilePair, Plan
from scorer.jobs.receipt import Receipt, hash_size_and_ends
from scorer.jobs.result import FileResult
from scorer.jobs.state import OutputState, StateFolder
from scorer.storage.listing import is_hidden
from scorer.storage.places import (
    Local,
    Place,
    is_below,
    lies_in,
    place_of,
    real_address,
    real_addresses,
)
from scorer.storage.publish import is_stream


def check_bad_rows_file(plan: Plan, options: Options) -> None:
    """Refuse a file that would be read as an input, or that would replace someone's data."""
    if not options.bad_rows:
        return
    place = place_of(options.bad_rows)
    address = real_address(place)
    outputs = [own.output for own in plan.outputs]
    in_use = real_addresses([*outputs, *(files.source for files in plan.files)])
    in_input_folder = any(lies_in(place, root) for root in plan.folders)
    if any(is_below(address, other) for other in in_use) or (
        in_input_folder and not is_hidden(place.name)
    ):
        raise UsageError(f"{place} is among the inputs or outputs; put --bad-rows elsewhere.")
    if place.is_folder():
        raise UsageError(f"{place} is a folder; give --bad-rows the name of a file.")
    state = _state_of(place, plan)
    if state is None:
        return
    signature = place.signature()
    has_content = bool(signature and signature[0])
    receipt = state.receipt()
    is_ours = state.has_same_source(receipt) if receipt else state.is_damaged()
    if has_content and not (options.overwrite or is_ours):
        raise ScoreError(
            f"{place} does not hold the bad rows of this output; pass --overwrite to replace "
            "it, or change --bad-rows."
        )


def write_bad_rows_file(
    plan: Plan, options: Options, results: list[FileResult], other_outputs: list[OutputState]
) -> None:
    """Join the bad rows that are stored for each file of the output, from this run or earlier."""
    if not options.bad_rows:
        return
    place = place_of(options.bad_rows)
    states = [result.state for result in results if result.bad_rows and not result.problem]
    # A file that failed in this run still has its earlier output.
    earlier = other_outputs + [result.state for result in results if result.problem]
    states += filter(_has_bad_rows, earlier)

    # The stored rows keep the permissions of their input, even once that is gone.
    inputs = [files.source for files in plan.files[:1]] + options.joined_files
    inputs += [state.bad_rows for state in states]
    inputs += [state.files.source for state in states]
    own_state = _state_of(place, plan)
    place.parent.remove_drafts([place.name])
    with ExitStack() as publishing:
        file = publishing.enter_context(place.published(inputs))
        for state in sorted(states, key=lambda state: state.real_output):
            with state.bad_rows.open() as rows:
                shutil.copyfileobj(rows, file)
        if own_state:
            mark = hash_size_and_ends(file)
            receipt = Receipt(source=own_state.source, location=own_state.location, mark=mark)
            own_state.record(receipt, inputs, publishing)
    if own_state:
        own_state.sync()


def _state_of(place: Place, plan: Plan) -> OutputState | None:
    """The file's receipt names the run's output as its source. A pipe or a device has none."""
    if isinstance(place, Local) and is_stream(place.path):
        return None
    return StateFolder(place, is_folder=False).state_of(FilePair(plan.output, place))


def _has_bad_rows(state: OutputState) -> bool:
    try:
        receipt = state.receipt()
        return bool(receipt and receipt.bad_rows and state.has_bad_rows_of(receipt))
    except (OSError, ScoreError):  # The run reports this file already.
        return False
