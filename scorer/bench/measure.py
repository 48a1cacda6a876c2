"""Take every measurement on each device."""

import logging
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from scorer.bench import machine
from scorer.bench.baseline import Report
from scorer.bench.generated import write_generated
from scorer.bench.job import Job
from scorer.bench.latency import latencies
from scorer.bench.noise import ROUNDS, noise_of
from scorer.compute.parallel import usable_cores
from scorer.compute.slicing import text_sizes
from scorer.errors import ScoreError
from scorer.jobs.options import Options
from scorer.model.file import ModelFile
from scorer.model.loaded import Model
from scorer.model.sample import read_sample
from scorer.model.sessions import count_gpus
from scorer.storage.places import place_of
from scorer.text.folding import decoded

log = logging.getLogger(__name__)

LATENCY_ROWS = 20_000


@dataclass(frozen=True)
class Effort:
    batch_sizes: Sequence[int]
    seconds: float  # for each figure


def measure(source: str | None, file: ModelFile, options: Options, effort: Effort) -> Report:
    """Measure on a file, or on generated text. `auto` means the CPU, and CUDA if it can be used."""
    devices: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as scratch:
        path = source or Path(scratch, "generated.parquet")
        if not source:
            write_generated(file.manifest, Path(path))
        sample = read_sample(path, options, options.text, file.manifest, LATENCY_ROWS)
        for device in devices_for(file, options.device):
            try:
                model = Model(file, device, options.threads)
            except ScoreError as error:
                if not devices:
                    raise
                log.warning("Left out %s. %s", device, error)
                continue
            log.info("Measuring model %s on %s.", file.name, model.device)
            rows = 1 + int(effort.seconds * _rough_rate(model, sample))
            job = Job(place_of(path), options, rows)
            devices[device] = _on_device(model, job, sample, effort)
    return {
        "model": file.name,
        "model_sha256": file.identity,
        "input": {
            "name": source or "generated text",
            "mean_bytes": round(float(sum(text_sizes(column).mean() for column in sample)), 1),
        },
        "threads": options.threads or usable_cores(),
        "hardware": machine.hardware(),
        "versions": machine.versions(),
        "devices": devices,
    }


def devices_for(file: ModelFile, asked: str) -> list[str]:
    if asked != "auto":
        return [asked]
    return ["cpu", "cuda"] if not file.manifest.cpu_only and count_gpus() else ["cpu"]


def _on_device(model: Model, job: Job, sample: list[pa.Array], effort: Effort) -> dict[str, Any]:
    device, seconds = model.settings[0], effort.seconds
    rates = [job.rate(model, seconds) for _ in range(ROUNDS)]
    whole = {
        "rows_per_second": statistics.median(rates),
        "noise": noise_of(rates),
        "peak_memory_mib": machine.peak_memory_mib(),
    }
    latency = latencies(model, list(map(decoded, sample)), effort.batch_sizes, seconds)
    starts = [_cold_start(model) for _ in range(ROUNDS)]
    return {
        "latency": latency,
        "job": whole,
        "stage_microseconds": job.stages(model.file, device, seconds),
        "cold_start": {"seconds": statistics.median(starts), "noise": noise_of(starts)},
    }


def _rough_rate(model: Model, sample: list[pa.Array]) -> float:
    """Return rows per second, from as few rows as take a tenth of a second."""
    for power in range(2, 9):
        part, started = [column[: 4**power] for column in sample], time.perf_counter()
        model.scores(part, model.threads)
        if (taken := time.perf_counter() - started) > 0.1:
            break
    return len(part[0]) / taken


def _cold_start(model: Model) -> float:
    """Time a new process from its start to its exit, with one row to score."""
    command = [
        sys.executable,
        "-P",
        "-m",
        "scorer",
        "predict",
        *["a"] * len(model.manifest.columns),
    ]
    command += [f"--model={model.file.name}", f"--device={model.settings[0]}"]
    command.append(f"--threads={model.threads}")
    if second := model.file.escalation:
        command += [f"--escalate={second.file.name}", f"--below={second.below}"]
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started
