"""Spread files, and the row groups of large Parquet files, over a Ray cluster that is running.

Actors put the results of their row groups in the file's journal. One of them then writes the file
as any run does that resumes, so the output and the state are those of a local run.
"""

import logging
import math
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import ray

from scorer.compute.progress import FileMeter, Meter
from scorer.errors import ScoreError, UsageError, first_sentence
from scorer.jobs.options import Options
from scorer.jobs.result import FileResult
from scorer.jobs.review import Pending
from scorer.jobs.state import OutputState
from scorer.jobs.worker import Worker
from scorer.model.loaded import Model
from scorer.model.scorers import Scorer
from scorer.storage.places import place_of
from scorer.tables.parquet.shares import Share, divide

log = logging.getLogger(__name__)

ACTOR_THREADS = 4
ATTEMPTS = 3  # A file fails once this many workers have died on one part of it.
FIRST_REQUEST = 4  # An empty cluster is asked for this many actors.
SHARES_PER_ACTOR = 4  # With several each, the actors finish at about the same time.
SHARE_BYTES = 2**28  # A share is at most about this large, so that new nodes find work.
WARNING_SECONDS, PATIENCE_SECONDS = 15, 900


class ClusterFile(NamedTuple):
    """A pending file, named in full for a process that has another working folder."""

    state: OutputState
    shares: list[Share]  # There are none if one actor scores the whole file.


@dataclass
class _File:
    """What the driver knows of a file's progress."""

    number: int  # This is its position in the list that every actor has.
    state: OutputState
    meter: FileMeter
    shares: list[Share]
    open_shares: int
    new_rows: int = 0  # The rows that this run scored in the file's shares.
    share_seconds: Counter[str] = field(default_factory=Counter)
    has_failed: bool = False


class _Assignment(NamedTuple):
    file: _File
    share: int | None = None  # With none, the task is to write and publish the file.
    deaths: int = 0


def score_on_cluster(
    pending: list[Pending], scorer: Scorer, options: Options, is_only_file: bool, meter: Meter
) -> Iterator[FileResult]:
    if options.ray == "local":
        raise UsageError("--ray takes the address of a running cluster; score never starts one.")
    if options.device.startswith("cuda:") and options.device != "cuda:0":
        raise UsageError(
            f"--device {options.device} cannot be used with --ray, which gives each worker one GPU "
            "of its own choice; use --device cuda, and start the node with CUDA_VISIBLE_DEVICES "
            "set to limit its GPUs."
        )
    connected = ray.is_initialized()
    try:
        if not connected:
            _connect(options.ray)
        factory = ActorFactory(scorer, options, is_only_file)
        room = factory.room()
        largest_first = sorted(pending, key=lambda item: -item.size)
        files = _divided(largest_first, actors=max(2, room) if room else FIRST_REQUEST)
        tasks = _tasks(largest_first, files, meter)
        yield from _Scheduler(tasks, ray.put(files), factory, room).run()
    finally:
        if not connected:
            ray.shutdown()


def _connect(address: str | None) -> None:
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        cause = first_sentence(error, most=200)
        raise ScoreError(
            f"Cannot join a Ray cluster at {address} ({cause}); check --ray and its token."
        ) from error


def _divided(pending: list[Pending], actors: int) -> list[ClusterFile]:
    """Divide each Parquet file that is more than one actor's part of the job."""
    fair_part = sum(item.size for item in pending) / actors
    share_size = min(SHARE_BYTES, fair_part / SHARES_PER_ACTOR)
    files = []
    for item in pending:
        state = item.state.portable()
        source = state.files.to_read()
        shares = []
        if item.size > fair_part and source.name.format == "parquet":
            # The actor that gets the whole file will say what is wrong with it.
            with suppress(ScoreError, OSError):
                shares = divide(source, math.ceil(item.size / share_size))
        files.append(ClusterFile(state, shares if len(shares) > 1 else []))
    return files


def _tasks(pending: list[Pending], files: list[ClusterFile], meter: Meter) -> Iterator[_Assignment]:
    for number, (item, (_, shares)) in enumerate(zip(pending, files, strict=True)):
        file = _File(number, item.state, FileMeter(meter, item.size + 1), shares, len(shares))
        if shares:
            file.meter.read(shares[-1].rows.stop, share=1)
            yield from (_Assignment(file, share) for share in range(len(shares)))
        else:
            yield _Assignment(file)


class _Scheduler:
    """Starts actors and hands them tasks.

    An actor gets work only once it answers, because a cluster may never find room for it.
    """

    def __init__(
        self, tasks: Iterator[_Assignment], files: Any, factory: "ActorFactory", room: int
    ) -> None:
        self._waiting = deque(tasks)
        self._files = files
        self._factory = factory
        self._room = room
        self._starting: dict[Any, Any] = {}  # The actors, by their pending `ready` calls.
        self._working: dict[Any, tuple[Any, _Assignment]] = {}
        self._failed_starts = 0

    def run(self) -> Iterator[FileResult]:
        try:
            while self._waiting or self._working:
                self._ask_for_actors()
                call = self._next_answer()
                if call in self._starting:
                    actor, task = self._starting.pop(call), None
                else:
                    actor, task = self._working.pop(call)
                try:
                    answer = ray.get(call)
                except ray.exceptions.RayTaskError as error:
                    raise error.cause from None
                except ray.exceptions.RayError as error:
                    ray.kill(actor)  # It may only be out of reach, and must not go on writing.
                    yield from self._died(task, error)
                    continue
                if task:
                    yield from self._finished(task, answer)
                self._give_work(actor)
        finally:
            for actor in [*self._starting.values(), *(pair[0] for pair in self._working.values())]:
                ray.kill(actor)

    def _ask_for_actors(self) -> None:
        """Ask for more actors than there are: an autoscaler adds nodes for those that must wait."""
        working = len(self._working)
        wanted = min(len(self._waiting), max(FIRST_REQUEST, working, self._room - working))
        while len(self._starting) < wanted:
            actor = self._factory.start(self._files)
            self._starting[actor.ready.remote()] = actor
        while len(self._starting) > len(self._waiting):
            ray.kill(self._starting.popitem()[1])

    def _next_answer(self) -> Any:
        calls = [*self._working, *self._starting]
        started = time.monotonic()
        has_warned = False
        while not (ready := ray.wait(calls, timeout=WARNING_SECONDS)[0]):
            if self._working:
                continue
            if time.monotonic() - started > PATIENCE_SECONDS:
                raise ScoreError(
                    f"No node of the cluster had {self._factory.needs} free for "
                    f"{PATIENCE_SECONDS // 60} minutes; check --threads and --device."
                )
            if not has_warned:
                log.warning("Waiting for a node of the cluster with %s free.", self._factory.needs)
                has_warned = True
        return ready[0]

    def _give_work(self, actor: Any) -> None:
        if not self._waiting:
            ray.kill(actor)  # That gives its cores back to the cluster.
            return
        task = self._waiting.popleft()
        if task.share is None:
            call = actor.score.remote(task.file.number)
        else:
            call = actor.score_share.remote(task.file.number, task.share)
        self._working[call] = actor, task

    def _finished(self, task: _Assignment, answer: Any) -> Iterator[FileResult]:
        file = task.file
        if task.share is None:
            result = _with_shares(FileResult(file.state, *answer), file)
            file.meter.finish(result.counts.rows, result.resumed_rows)
            yield result
            return
        if answer:
            done = FileResult(file.state, *answer)
            new_rows = len(file.shares[task.share].rows) - done.resumed_rows
            file.new_rows += new_rows
            file.share_seconds.update(done.stage_seconds)
            file.meter.advance(done.resumed_rows, is_resumed=True)
            file.meter.advance(new_rows)
        file.open_shares -= 1
        if not file.open_shares:
            self._waiting.appendleft(_Assignment(file))

    def _died(self, task: _Assignment | None, error: Exception) -> Iterator[FileResult]:
        if task is None:
            self._failed_starts += 1
            if self._failed_starts >= ATTEMPTS * max(FIRST_REQUEST, self._room):
                raise ScoreError(
                    "Ray's workers do not start; install the same score on every node."
                ) from error
        elif task.file.has_failed:
            return
        elif task.deaths + 1 < ATTEMPTS:
            log.warning("The worker on %s died; resuming it.", task.file.state.files.source)
            self._waiting.appendleft(task._replace(deaths=task.deaths + 1))
        else:
            task.file.has_failed = True
            self._waiting = deque(other for other in self._waiting if other.file is not task.file)
            yield FileResult.failed(task.file.state, f"{ATTEMPTS} workers died on it.")


def _with_shares(result: FileResult, file: _File) -> FileResult:
    """Count the work of the file's shares as this run's, and not as resumed."""
    if not result.stage_seconds:
        return result
    seconds = Counter(result.stage_seconds)
    seconds.update(file.share_seconds)
    resumed = result.resumed_rows - file.new_rows
    return result._replace(resumed_rows=max(0, resumed), stage_seconds=dict(seconds))


class Actor:
    """Holds one model. An actor that replaces a dead one resumes from the file's journal.

    Each file knows all the others of its data set. So an actor gets the whole list once, and its
    work is named by positions in that list.
    """

    def __init__(
        self, scorer: Scorer, options: Options, is_only_file: bool, files: list[ClusterFile]
    ) -> None:
        self._scorer = scorer
        self._options = options
        self._is_only_file = is_only_file
        self._files = files

    def ready(self) -> None:
        """Answer as soon as the cluster has found room for this actor."""

    def score(self, number: int) -> tuple[Any, ...]:
        worker = self._worker
        return worker.score(self._files[number].state, worker.model.threads).without_state()

    def score_share(self, number: int, share: int) -> tuple[Any, ...] | None:
        """Return None after a failure: `score` will try these rows again, and report it."""
        worker, file = self._worker, self._files[number]
        try:
            result = worker.score_share(file.state, file.shares[share], worker.model.threads)
        except Exception:
            return None
        return result.without_state()

    @cached_property
    def _worker(self) -> Worker:
        """Load the model in the first call, where an error reaches the user with its message."""
        model = Model(self._scorer, self._options.device, self._options.threads)
        return Worker(model, self._options, self._is_only_file)


class ActorFactory:
    """Plans an actor for each GPU if GPUs are wanted, and otherwise for each few cores."""

    def __init__(self, scorer: Scorer, options: Options, is_only_file: bool) -> None:
        prefers_gpu = options.device == "auto" and any(f.manifest.prefers_gpu for f in scorer.files)
        has_gpu = any(node.get("GPU") for node in _nodes())
        self._gpus = int(options.device.startswith("cuda") or (prefers_gpu and has_gpu))
        join = options.reading.join and place_of(options.reading.join).address
        self._options = replace(options, reading=replace(options.reading, join=join))
        self._scorer = ray.put(scorer)
        self._is_only_file = is_only_file
        self._actor_class = ray.remote(Actor)
        self._known_threads = options.threads

    @property
    def needs(self) -> str:
        return f"{self._threads()} core(s){' and a GPU' if self._gpus else ''}"

    def room(self) -> int:
        """Count the actors that the current nodes can hold."""
        threads = self._threads()
        return sum(
            int(min(node.get("CPU", 0) // threads, node.get("GPU", 0) if self._gpus else math.inf))
            for node in _nodes()
        )

    def start(self, files: Any) -> Any:
        """`files` refers to the list of `ClusterFile`s in the cluster's object store."""
        threads = self._threads()
        actor_class = self._actor_class.options(num_cpus=threads, num_gpus=self._gpus)
        options = replace(self._options, threads=threads)
        return actor_class.remote(self._scorer, options, self._is_only_file, files)

    def _threads(self) -> int:
        """While the cluster has no node, ask for one core, which any new node will have."""
        if not self._known_threads:
            cores = [
                int(node.get("CPU", 0) // (node.get("GPU", math.inf) if self._gpus else 1))
                for node in _nodes()
            ]
            self._known_threads = min(min(filter(None, cores), default=0), ACTOR_THREADS)
        return self._known_threads or 1


def _nodes() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]
