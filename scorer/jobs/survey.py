"""Judge the files of an output folder that this run was not given."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple

from scorer.compute.parallel import ordered_map
from scorer.errors import ScoreError, explain_os_error
from scorer.jobs.receipt import Receipt
from scorer.jobs.state import Backlog, OutputState, StateFolder, Unfinished, key_of
from scorer.storage.inputs import Inputs
from scorer.storage.listing import is_hidden
from scorer.storage.places import (
    Place,
    Signature,
    is_below,
    real_address,
    real_addresses,
    threads_for,
)
from scorer.tables.extensions import known_name
from scorer.tables.formats import open_file
from scorer.tables.reader import ReadOptions, Request
from scorer.tables.recognition import is_passed_over
from scorer.tables.source import Source

UNFINISHED = {
    "pending": "an earlier run did not finish it",
    "failed": "it failed in an earlier run",
    "gated": "a gate stopped it in an earlier run",
}


class Other(NamedTuple):
    """An output that is there, and that score wrote in another run."""

    state: OutputState
    receipt: Receipt
    signature: Signature | None  # This is the input's, as it is now.


@dataclass
class Survey:
    """What an output folder holds besides the files of this run."""

    outputs: list[OutputState] = field(default_factory=list)
    gone: list[OutputState] = field(default_factory=list)  # Their inputs no longer exist.
    # These name the outputs in `gone` whose inputs a Delta table has dropped.
    dropped: set[str] = field(default_factory=set)
    # Each of these has an input that this run writes under another name, given beside it.
    replaced: list[tuple[OutputState, OutputState]] = field(default_factory=list)
    # The state of these is all that is left of them, and their inputs are gone too.
    leftovers: list[OutputState] = field(default_factory=list)
    unfinished: dict[str, Unfinished] = field(default_factory=dict)  # They are still open.
    # These inputs were never scored, and lie where an input is gone, so they may have replaced it.
    successors: list[Place] = field(default_factory=list)
    obstacles: dict[str, str] = field(default_factory=dict)  # It says why each file is not current.


def survey(
    own: StateFolder,
    related: list[StateFolder],
    states: list[OutputState],
    inputs: Inputs,
    model: str,
    options: str,
) -> Survey:
    """`states` are the run's own files, and `related` the outputs around or inside its folder."""
    found = Survey()
    root = real_address(own.output)
    this_run = {state.real_output for state in states}
    others: dict[str, Other] = {}
    for folder in (own, *related):
        skipped = {key_of(state.name) for state in states} if folder is own else set()
        for other in _outputs_of(folder, skipped, root, found):
            if other.state.real_output not in this_run:
                others.setdefault(other.state.real_output, other)
    for output in _without_receipts(own, this_run | others.keys()):
        found.obstacles.setdefault(str(output), "it has results, but no receipt matches it")
    backlogs = [(folder, folder.backlog()) for folder in (own, *related)]
    if not others and not any(backlog.unfinished for _, backlog in backlogs):
        return found

    given = dict(zip(real_addresses(state.files.source for state in states), states, strict=True))
    sources = real_addresses(other.state.files.source for other in others.values())
    uses = Counter(sources)
    current = set()
    for (state, receipt, signature), source in zip(others.values(), sources, strict=True):
        found.outputs.append(state)
        if source in given:
            found.replaced.append((state, given[source]))
        elif receipt.signature is None:
            continue  # It came from a pipe, so there is nothing to compare it with.
        elif inputs.is_dropped(state.files.source):
            found.gone.append(state)
            found.dropped.add(state.name)
        elif signature is None:
            found.gone.append(state)
        elif change := receipt.change(signature, model, options):
            found.obstacles[str(state.files.source)] = f"{change} since it was scored"
        elif uses[source] > 1:
            found.obstacles[str(state.files.source)] = "it has more than one output"
        else:
            current.add(source)
    found.successors = _successors(found.gone, states, {*given, *sources})

    for folder, backlog in backlogs:
        for name, entry in backlog.unfinished.items():
            state = folder.state_named(name, entry.location)
            source = real_address(state.files.source)
            # A gate stops a file even if its output is current.
            is_settled = source in given or (source in current and entry.status != "gated")
            if not is_settled and is_below(state.real_output, root) and _is_live(state, inputs):
                found.obstacles[str(state.files.source)] = UNFINISHED.get(entry.status, "it failed")
                if folder is own:
                    found.unfinished[name] = entry
        if folder is not own:
            found.obstacles |= _doubled_outputs(folder, backlog, others)
    return found


def _is_live(state: OutputState, inputs: Inputs) -> bool:
    source = state.files.source
    return not inputs.is_dropped(source) and source.signature() is not None


def _doubled_outputs(
    folder: StateFolder, backlog: Backlog, others: dict[str, Other]
) -> dict[str, str]:
    """Give as obstacles the outputs of a related folder that its own job suspects."""
    addresses = [folder.state_named(name, "").real_output for name in backlog.doubled]
    outputs = [others[address].state.files.output for address in addresses if address in others]
    return dict.fromkeys(map(str, outputs), "its rows may be there twice")


def _successors(gone: list[OutputState], own: list[OutputState], known: set[str]) -> list[Place]:
    """List the unknown files that are like a gone input, in folders that this run does not read."""
    own_folders = {state.files.source.parent.address for state in own}
    suffixes = defaultdict(set)
    for source in (state.files.source for state in gone):
        if source.parent.address not in own_folders:
            suffixes[source.parent].add(PurePosixPath(source.name).suffix)
    places = [
        folder / name
        for folder, wanted in suffixes.items()
        for name in (folder.files("*") if folder.is_folder() else [])
        if "/" not in name and PurePosixPath(name).suffix in wanted
        if not (is_hidden(name) or is_passed_over(name))
    ]
    addresses = real_addresses(places)
    return [place for place, address in zip(places, addresses, strict=True) if address not in known]


def _without_receipts(own: StateFolder, known: set[str]) -> list[Place]:
    """Find the outputs that were edited or whose state was lost, which may hold rows twice.

    A user's own files may lie in the folder too, so only those with a prediction column count.
    """
    root = real_address(own.output)
    unknown = [
        own.output / name
        for name in own.output_files()
        if f"{root}/{name}" not in known
        and known_name(name)
        and not any(map(is_hidden, name.split("/")))
    ]
    unknown = [place for place in unknown if real_address(place) not in known]
    verdicts = ordered_map(_has_predictions, unknown, threads_for(unknown))
    return [place for place, verdict in zip(unknown, verdicts, strict=True) if verdict]


def _has_predictions(place: Place) -> bool:
    try:
        with open_file(Request(Source.of(place), ReadOptions(), (), {}, is_quiet=True)) as reader:
            return any(name.endswith("prediction") for name in reader.names)
    except Exception:  # What score wrote, it can read.
        return False


def _outputs_of(
    folder: StateFolder, skipped: set[str], root: str, found: Survey
) -> Iterator[Other]:
    """Yield the outputs below `root`, and note in `found` the state that cannot be used."""
    damaged = set()

    def read(key: str) -> Other | None:
        try:
            state = folder.state_at(key)
            if state is None:
                damaged.add(key)
            elif is_below(state.real_output, root):
                receipt = state.receipt()
                if receipt and receipt.location != state.location:  # A run died before its rename.
                    state = folder.state_named(state.name, receipt.location)
                signature = state.files.source.signature()
                if receipt:
                    return Other(state, receipt, signature)
                if signature is None:
                    found.leftovers.append(state)
        except (OSError, ScoreError) as error:
            cause = explain_os_error(error).partition(";")[0]
            found.obstacles[str(folder.folder / f"{key}.json")] = cause
        return None

    keys = [key for key in folder.keys() if key not in skipped]  # noqa: SIM118 (it is no dict)
    yield from filter(None, ordered_map(read, keys, threads_for([folder.folder])))
    for name in folder.output_files() if damaged else []:
        output = folder.output / name
        if key_of(name) in damaged and is_below(real_address(output), root):
            found.obstacles[str(output)] = "its receipt is damaged"
