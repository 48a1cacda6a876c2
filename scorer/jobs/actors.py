"""The Ray actors of a run, and the cores and GPUs that they ask for."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import ray

from scorer.jobs.batches import Streamed
from scorer.jobs.options import Options
from scorer.jobs.state import OutputState
from scorer.jobs.worker import Worker
from scorer.model.loaded import Model
from scorer.model.scorers import Scorer
from scorer.storage.places import place_of
from scorer.tables.parquet.shares import Share

ACTOR_THREADS = 4


class ClusterFile(NamedTuple):
    """A pending file, named in full for a process that has another working folder."""

    state: OutputState
    shares: list[Share]  # There are none if one actor scores the whole file.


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

    def score_share(self, number: int, share: int) -> Streamed | None:
        """Return None after a failure: `score` will try these rows again, and report it."""
        worker, file = self._worker, self._files[number]
        try:
            return worker.score_share(file.state, file.shares[share], worker.model.threads)
        except Exception:
            return None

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
        """Count the actors that today's nodes can hold."""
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
