"""Share the pending files among this machine's threads or a cluster, and show the progress."""

from collections.abc import Iterator
from functools import partial

from scorer.compute.parallel import ordered_map
from scorer.compute.progress import progress_bar
from scorer.jobs.options import Options
from scorer.jobs.review import Pending
from scorer.jobs.stream import Show
from scorer.jobs.worker import FileResult, Worker
from scorer.model.loaded import Model
from scorer.model.scorers import Scorer

SMALL_FILE = 2**21  # Files of fewer bytes are shared out among the threads whole.


def score_files(
    pending: list[Pending],
    scorer: Scorer,
    loaded: Model | None,
    options: Options,
    is_only_file: bool,
) -> Iterator[FileResult]:
    sizes = {item.state.name: item.size + 1 for item in pending}
    total = sum(sizes.values())
    done = rows = 0
    with progress_bar("Scoring", options.progress) as bar:

        def show(size: float, more_rows: int) -> None:
            bar((done + size) / total, f"{rows + more_rows:,} rows")

        if options.ray:
            from scorer.jobs.cluster import score_on_cluster

            largest_first = [item.state for item in sorted(pending, key=lambda item: -item.size)]
            results = score_on_cluster(largest_first, scorer, options, is_only_file)
        else:
            model = loaded or Model(scorer, options.device, options.threads)
            if model.scorer is not scorer:  # The run's options have added to a loaded model.
                model = Model(scorer, *model.settings)
            results = _score_here(pending, Worker(model, options, is_only_file), show)
        for result in results:
            done += sizes[result.state.name]
            rows += result.counts.rows
            show(0, 0)
            yield result


def _score_here(pending: list[Pending], worker: Worker, show: Show) -> Iterator[FileResult]:
    threads = worker.options.threads or worker.model.threads
    small = [item for item in pending if item.size < SMALL_FILE and len(pending) >= 2 * threads]
    try:
        yield from ordered_map(
            lambda item: worker.score(item.state, 1), small, threads if small else 1
        )
    except BaseException:
        worker.stop()
        raise

    def scaled(size: int, share: float, rows: int) -> None:
        show(share * size, rows)

    for item in pending:
        if not small or item.size >= SMALL_FILE:
            yield worker.score(item.state, threads, partial(scaled, item.size))
