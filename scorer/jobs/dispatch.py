"""Share the pending files among this machine's cores or a cluster, and show the progress."""

from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

import numpy as np

from scorer.compute.parallel import ordered_map, spare_descriptors
from scorer.compute.progress import FileMeter, Meter, progress_bar
from scorer.compute.slicing import even_runs
from scorer.errors import ScoreError
from scorer.jobs.options import Options
from scorer.jobs.result import FileResult
from scorer.jobs.review import Pending
from scorer.jobs.worker import Worker
from scorer.model.loaded import Model
from scorer.model.scorers import Scorer
from scorer.storage.places import Local, remove_drafts

SMALL_FILE = 2**21  # Files of fewer bytes are shared out among the cores whole.
FILES_PER_PROCESS = 32  # For fewer, starting the process would take longer than it saves.
GROUP_FILES = 32  # A process scores up to about this many files, and then syncs them together.
# Scoring a file opens its input, its output, its receipt, two more files with --rejects, and
# sometimes a journal segment. The other descriptors are for the pipes between processes.
DESCRIPTORS_PER_FILE = 8


def score_files(
    pending: list[Pending],
    scorer: Scorer,
    loaded: Model | None,
    options: Options,
    is_only_file: bool,
) -> Iterator[FileResult]:
    with progress_bar("Scoring", options.progress) as show:
        meter = Meter(show, sum(item.size + 1 for item in pending))
        if options.ray:
            from scorer.jobs.cluster import score_on_cluster

            yield from score_on_cluster(pending, scorer, options, is_only_file, meter)
            return
        worker = Worker(_load(scorer, loaded, options), options, is_only_file)
        yield from _score_here(pending, worker, meter if options.progress else None)


def _load(scorer: Scorer, loaded: Model | None, options: Options) -> Model:
    """Use the model that the caller has loaded, unless the run's options ask for another."""
    if loaded is None:
        return Model(scorer, options.device, options.threads)
    own_device, own_threads = loaded.settings
    device = own_device if options.device == "auto" else options.device
    if loaded.scorer.members == scorer.members and device in (own_device, loaded.device):
        return loaded
    return Model(scorer, device, options.threads or own_threads)


def _score_here(
    pending: list[Pending], worker: Worker, meter: Meter | None
) -> Iterator[FileResult]:
    """Give each core whole small files, and then let all the cores share each large file."""
    threads = worker.options.threads or worker.model.threads

    def score(item: Pending, threads: int = 1) -> FileResult:
        file_meter = FileMeter(meter, item.size + 1) if meter else None
        result = worker.score(item.state, threads, file_meter)
        if file_meter:
            file_meter.finish(result.counts.rows, result.resumed_rows)
        return result

    has_many = len(pending) >= 2 * threads
    small = [item for item in pending if has_many and item.size < SMALL_FILE]
    large = [item for item in pending if not has_many or item.size >= SMALL_FILE]
    open_files = max(1, spare_descriptors() // DESCRIPTORS_PER_FILE)
    workers = min(threads, open_files)
    processes = min(workers, len(small) // FILES_PER_PROCESS)
    if processes > 1:
        # The first file imports the readers and loads the kernels, once for all the processes.
        yield score(small.pop(0))
    if processes > 1 and _suits_processes(small, worker):
        groups = _groups(small, min(GROUP_FILES, open_files))
        yield from _score_in_processes(groups, worker, processes, meter)
    elif small:
        try:
            yield from ordered_map(score, small, workers)
        except BaseException:
            worker.stop()
            raise
    for item in large:
        yield score(item, threads)


def _suits_processes(items: list[Pending], worker: Worker) -> bool:
    """Say whether forked processes would work, and would be faster than threads.

    A heavy model runs outside the GIL anyway, and a fork cannot inherit a GPU or a connection.
    """
    from scorer.compute.forking import can_fork

    model = worker.model
    is_light = not any(file.manifest.heavy for file in model.scorer.files)
    states = [state for item in items for state in item.state.outputs]
    is_local = all(type(place) is Local for state in states for place in state.files)
    return is_light and model.device == "cpu" and is_local and can_fork()


def _score_in_processes(
    groups: list[list[Pending]], worker: Worker, processes: int, meter: Meter | None
) -> Generator[FileResult, None, None]:
    """Score groups of small files in processes, because most of that work holds the GIL."""
    from scorer.compute.forking import WorkerDied, forked_map

    def score(group: list[Pending]) -> list[tuple[Any, ...]]:
        results = worker.score_group([item.state for item in group])
        return [result.without_state() for result in results]

    try:
        with closing(forked_map(score, groups, processes)) as finished:
            for group, results in finished:
                for item, fields in zip(group, results, strict=True):
                    result = FileResult(item.state, *fields)
                    if meter:
                        file_meter = FileMeter(meter, item.size + 1)
                        file_meter.finish(result.counts.rows, result.resumed_rows)
                    yield result
    except BaseException as error:
        states = [state for group in groups for item in group for state in item.state.outputs]
        remove_drafts(place for state in states for place in state.written_files)
        if isinstance(error, WorkerDied):
            raise ScoreError(
                "A worker process was killed, perhaps for lack of memory; run this again to "
                "resume, with fewer --threads if it recurs."
            ) from None
        raise


def _groups(items: list[Pending], most_files: int) -> list[list[Pending]]:
    """Group files up to about `SMALL_FILE` bytes each, so that a crash loses little work."""
    weights = np.array([item.size + SMALL_FILE // most_files for item in items], np.int64)
    return [items[start:stop] for start, stop in even_runs(weights, SMALL_FILE)]
