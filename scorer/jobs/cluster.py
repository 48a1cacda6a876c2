"""Spread files over a Ray cluster that is already running."""

import logging
import math
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import ray

from scorer.errors import ScoreError, UsageError
from scorer.jobs.options import Options
from scorer.jobs.plan import Task
from scorer.jobs.state import Ledger
from scorer.jobs.worker import Result, Worker
from scorer.model.file import ModelFile
from scorer.model.loaded import Model
from scorer.storage.places import place_of

log = logging.getLogger(__name__)

ATTEMPTS = 3  # for a file whose worker dies
ACTOR_THREADS = 4


class Actor:
    """Holds one model. One that replaces a dead one finds the file's journal, and resumes."""

    def __init__(self, file: ModelFile, options: Options, alone: bool) -> None:
        self._arguments = file, options, alone
        self._worker: Worker | None = None

    def ready(self) -> None:
        pass

    def score(self, ledger: Ledger) -> Result:
        file, options, alone = self._arguments
        if not self._worker:
            model = Model(file, options.device, options.threads)
            self._worker = Worker(model, options, alone)
        return self._worker.score(ledger, self._worker.model.threads)


def score_on_cluster(
    ledgers: list[Ledger], file: ModelFile, options: Options, alone: bool
) -> Iterator[Result]:
    if options.ray == "local":
        raise UsageError("--ray takes the address of a running cluster; score never starts one.")
    connected = ray.is_initialized()
    try:
        if not connected:
            _connect(options.ray)
        yield from _dispatch(ledgers, *_actors(len(ledgers), file, options, alone))
    finally:
        if not connected:
            ray.shutdown()


def _connect(address: str | None) -> None:
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise ScoreError(
            f"Cannot join a Ray cluster at {address} ({cause}); check --ray and its token."
        ) from error


def _actors(
    most: int, file: ModelFile, options: Options, alone: bool
) -> tuple[Callable[[], Any], int]:
    """Plan an actor for each GPU if GPUs are wanted, and otherwise for each few cores."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    wanted = options.device.startswith("cuda")
    heaviest = file.escalation.file if file.escalation else file
    gpus = wanted or (options.device == "auto" and heaviest.manifest.prefers_gpu)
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
    options = replace(
        options,
        escalate=None,
        threads=threads,
        join=options.join and place_of(options.join).address,
    )
    build = ray.remote(num_cpus=threads, num_gpus=int(gpus))(Actor)
    return partial(build.remote, ray.put(file), options, alone), min(room, most)


def _dispatch(ledgers: list[Ledger], new_actor: Callable[[], Any], actors: int) -> Iterator[Result]:
    waiting, attempts = deque(ledgers), Counter[str]()
    running: dict[Any, tuple[Any, Ledger | None]] = {}

    def start() -> None:
        """An actor gets a file only once it answers: a busy cluster may never find room for it."""
        actor = new_actor()
        running[actor.ready.remote()] = actor, None

    for _ in range(actors):
        start()
    while waiting or any(ledger for _, ledger in running.values()):
        [call], _ = ray.wait(list(running))
        actor, ledger = running.pop(call)
        try:
            result = ray.get(call)
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except ray.exceptions.RayError as error:
            name = ledger.name if ledger else ""
            attempts[name] += 1
            if not ledger and attempts[name] >= ATTEMPTS * actors:
                raise ScoreError(
                    "Ray's workers do not start; install the same score on every node."
                ) from error
            if ledger and attempts[name] < ATTEMPTS:
                log.warning("The worker on %s died; resuming it.", ledger.task.source)
                waiting.appendleft(ledger)
            elif ledger:
                yield Result.unscored(ledger, f"{ATTEMPTS} workers died on it.")
            ray.kill(actor)  # it may only be out of reach, and must not go on writing
            start()
            continue
        if ledger:
            yield result._replace(ledger=ledger)
        if waiting:
            ledger = waiting.popleft()
            task = Task(*(place_of(place.address) for place in ledger.task))
            running[actor.score.remote(replace(ledger, task=task))] = actor, ledger
