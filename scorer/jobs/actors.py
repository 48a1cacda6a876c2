"""The Ray actors of a run, and the cores and GPUs that they ask for."""

import math
from dataclasses import replace
from typing import Any

import ray

from scorer.jobs.batches import Streamed
from scorer.jobs.options import Options
from scorer.jobs.state import OutputState
from scorer.jobs.worker import FileResult, Worker
from scorer.model.loaded import Model
from scorer.model.scorers import Scorer
from scorer.storage.places import place_of
from scorer.tables.parquet.shares import Share

ACTOR_THREADS = 4


class Actor:
    """Holds one model. An actor that replaces a dead one resumes from the file's journal."""

    def __init__(self, scorer: Scorer, options: Options, is_only_file: bool) -> None:
        self._arguments = scorer, options, is_only_file
        self._loaded: Worker | None = None

    def ready(self) -> None:
        pass

    def score(self, state: OutputState) -> FileResult:
        worker = self._worker()
        return worker.score(state, worker.model.threads)

    def score_share(self, state: OutputState, share: Share) -> Streamed | None:
        """Return None after a failure: `score` will try these rows again, and report it."""
        worker = self._worker()
        try:
            return worker.score_share(state, share, worker.model.threads)
        except Exception:
            return None

    def _worker(self) -> Worker:
        scorer, options, is_only_file = self._arguments
        if not self._loaded:
            model = Model(scorer, options.device, options.threads)
            self._loaded = Worker(model, options, is_only_file)
        return self._loaded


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
        """Count the actors that today's nodes can hold."""
        threads = self._threads()
        return sum(
            int(min(node.get("CPU", 0) // threads, node.get("GPU", 0) if self._gpus else math.inf))
            for node in _nodes()
        )

    def start(self) -> Any:
        threads = self._threads()
        actor_class = self._actor_class.options(num_cpus=threads, num_gpus=self._gpus)
        options = replace(self._options, threads=threads)
        return actor_class.remote(self._scorer, options, self._is_only_file)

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
