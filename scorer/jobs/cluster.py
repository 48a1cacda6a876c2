"""Spread files over a Ray cluster that is already running."""

import logging
import math
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import ray

from scorer.errors import ScoreError, UsageError
from scorer.jobs.options import Options
from scorer.jobs.plan import Task
from scorer.jobs.state import Ledger
from scorer.jobs.worker import Result, Worker
from scorer.model import Model
from scorer.modelfile import ModelFile, parse_model
from scorer.places import place_of

log = logging.getLogger(__name__)

ATTEMPTS = 3  # for a file whose worker dies
ACTOR_THREADS = 4


class Actor:
    """Holds one model. A restarted actor finds the file's journal, and resumes."""

    def __init__(self, name: str, content: bytes, options: Options, alone: bool) -> None:
        self._arguments = name, content, options, alone
        self._worker: Worker | None = None

    def score(self, ledger: Ledger) -> Result:
        name, content, options, alone = self._arguments
        if not self._worker:
            model = Model(parse_model(name, content), options.device, options.threads)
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
            ray.init(options.ray, logging_level=logging.ERROR)
        yield from _dispatch(ledgers, _actors(len(ledgers), file, options, alone))
    except ConnectionError as error:
        raise ScoreError(f"No Ray cluster answers at {options.ray}; check --ray.") from error
    finally:
        if not connected:
            ray.shutdown()


def _actors(most: int, file: ModelFile, options: Options, alone: bool) -> list[Any]:
    """Start an actor for each GPU if GPUs are wanted, and otherwise for each few cores."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    wanted = options.device.startswith("cuda")
    gpus = wanted or (options.device == "auto" and file.manifest.prefers_gpu)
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
        options, threads=threads, join=options.join and place_of(options.join).address
    )
    build = ray.remote(num_cpus=threads, num_gpus=int(gpus), max_restarts=-1)(Actor)
    content = ray.put(file.content)
    return [build.remote(file.name, content, options, alone) for _ in range(min(room, most))]


def _dispatch(ledgers: list[Ledger], actors: list[Any]) -> Iterator[Result]:
    waiting, attempts = deque(ledgers), Counter[str]()
    # An actor gets a file only once it has answered: a busy cluster may never find room for it.
    running: dict[Any, tuple[Any, Ledger | None]] = {
        _ready(actor): (actor, None) for actor in actors
    }
    while waiting or any(ledger for _, ledger in running.values()):
        [call], _ = ray.wait(list(running))
        actor, ledger = running.pop(call)
        try:
            result = ray.get(call)
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except ray.exceptions.RayActorError as error:
            if not ledger:
                raise ScoreError(
                    "A Ray worker did not start; install the same score on every node."
                ) from error
            attempts[ledger.name] += 1
            if attempts[ledger.name] < ATTEMPTS:
                log.warning("The worker on %s died; resuming it.", ledger.task.source)
                waiting.appendleft(ledger)
            else:
                problem = f"{ledger.task.source} was not scored: {ATTEMPTS} workers died on it."
                yield Result(ledger, "failed", problem=problem)
            running[_ready(actor)] = actor, None
            continue
        if ledger:
            yield result._replace(ledger=ledger)
        if waiting:
            ledger = waiting.popleft()
            task = Task(*(place_of(place.address) for place in ledger.task))
            running[actor.score.remote(replace(ledger, task=task))] = actor, ledger


def _ready(actor: Any) -> Any:
    return actor.__ray_ready__.options(max_task_retries=ATTEMPTS).remote()
