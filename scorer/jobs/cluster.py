"""Spread files over a Ray cluster that is already running."""

import logging
import math
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import ray

from scorer.errors import ScoreError, UsageError, first_sentence
from scorer.jobs.options import Options
from scorer.jobs.state import OutputState
from scorer.jobs.worker import FileResult, Worker
from scorer.model.loaded import Model
from scorer.model.scorers import Scorer
from scorer.storage.places import place_of

log = logging.getLogger(__name__)

ATTEMPTS = 3  # A file fails once this many workers have died on it.
ACTOR_THREADS = 4


class Actor:
    """Holds one model. One that replaces a dead one finds the file's journal, and resumes."""

    def __init__(self, scorer: Scorer, options: Options, is_only_file: bool) -> None:
        self._arguments = scorer, options, is_only_file
        self._worker: Worker | None = None

    def ready(self) -> None:
        pass

    def score(self, state: OutputState) -> FileResult:
        scorer, options, is_only_file = self._arguments
        if not self._worker:
            model = Model(scorer, options.device, options.threads)
            self._worker = Worker(model, options, is_only_file)
        return self._worker.score(state, self._worker.model.threads)


def score_on_cluster(
    states: list[OutputState], scorer: Scorer, options: Options, is_only_file: bool
) -> Iterator[FileResult]:
    if options.ray == "local":
        raise UsageError("--ray takes the address of a running cluster; score never starts one.")
    connected = ray.is_initialized()
    try:
        if not connected:
            _connect(options.ray)
        yield from _dispatch(states, *_actors(len(states), scorer, options, is_only_file))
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


def _actors(
    most: int, scorer: Scorer, options: Options, is_only_file: bool
) -> tuple[Callable[[], Any], int]:
    """Plan an actor for each GPU if GPUs are wanted, and otherwise for each few cores."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    wanted = options.device.startswith("cuda")
    prefers_gpu = any(file.manifest.prefers_gpu for file in scorer.files)
    gpus = wanted or (options.device == "auto" and prefers_gpu)
    gpus = gpus and any(node.get("GPU") for node in nodes)
    shares = [
        int(node.get("CPU", 0) // (node.get("GPU", math.inf) if gpus else 1)) for node in nodes
    ]
    threads = options.threads or min([*filter(None, shares), ACTOR_THREADS])
    room = sum(
        int(min(node.get("CPU", 0) // threads, node.get("GPU", 0) if gpus else most))
        for node in nodes
    )
    if not room or (wanted and not gpus):
        raise ScoreError(
            f"No node of the cluster has {threads} cores{' and a GPU' * wanted}; "
            "check --threads and --device."
        )
    join = options.reading.join and place_of(options.reading.join).address
    options = replace(options, threads=threads, reading=replace(options.reading, join=join))
    build = ray.remote(num_cpus=threads, num_gpus=int(gpus))(Actor)
    return partial(build.remote, ray.put(scorer), options, is_only_file), min(room, most)


def _dispatch(
    states: list[OutputState], new_actor: Callable[[], Any], actors: int
) -> Iterator[FileResult]:
    waiting, attempts = deque(states), Counter[str]()
    running: dict[Any, tuple[Any, OutputState | None]] = {}

    def start() -> None:
        """An actor gets a file only once it answers: a busy cluster may never find room for it."""
        actor = new_actor()
        running[actor.ready.remote()] = actor, None

    for _ in range(actors):
        start()
    while waiting or any(state for _, state in running.values()):
        [call], _ = ray.wait(list(running))
        actor, state = running.pop(call)
        try:
            result = ray.get(call)
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except ray.exceptions.RayError as error:
            name = state.name if state else ""
            attempts[name] += 1
            if not state and attempts[name] >= ATTEMPTS * actors:
                raise ScoreError(
                    "Ray's workers do not start; install the same score on every node."
                ) from error
            if state and attempts[name] < ATTEMPTS:
                log.warning("The worker on %s died; resuming it.", state.files.source)
                waiting.appendleft(state)
            elif state:
                yield FileResult.failed(state, f"{ATTEMPTS} workers died on it.")
            ray.kill(actor)  # It may only be out of reach, and must not go on writing.
            start()
            continue
        if state:
            yield result._replace(state=state)
        if waiting:
            state = waiting.popleft()
            files = state.files.portable()
            running[actor.score.remote(replace(state, files=files))] = actor, state
