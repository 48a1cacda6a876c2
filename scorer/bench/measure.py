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
from scorer.model.loaded import Model
from scorer.model.sample import read_sample
from scorer.model.scorers import OneModel
from scorer.model.sessions import count_gpus
from scorer.storage.places import place_of
from scorer.text.folding import decoded

log = logging.getLogger(__name__)

LATENCY_ROWS = 20_000
SMALL_FILE_BYTES = 2**18  # A sample of LATENCY_ROWS is larger, unless each is about one word.
CHECKED_ROWS = 16  # Few enough that a transformer scores them at once.


@dataclass(frozen=True)
class Effort:
    batch_sizes: Sequence[int]
    seconds: float  # This is how long each figure is measured for.
    rows: int | None = None  # The time of a job of this size is projected.


def measure(source: str | None, scorer: OneModel, options: Options, effort: Effort) -> Report:
    """Measure on a file, or on generated text. `auto` means the CPU, and CUDA if it can be used."""
    devices: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as scratch:
        path = source or Path(scratch, "generated.parquet")
        if not source:
            write_generated(scorer.manifest, Path(path))
        sample = read_sample(path, options.reading, options.text, scorer.manifest, LATENCY_ROWS)
        if source:
            _warn_of_small_file(source, sample, scorer)
        for device in devices_for(scorer, options.device):
            try:
                model = Model(scorer, device, options.threads)
            except ScoreError as error:
                if not devices:
                    raise
                log.warning("Left out %s. %s", device, error)
                continue
            log.info("Measuring model %s on %s.", scorer.name, model.device)
            _warn_of_unreadable_rows(model, sample)
            rows = 1 + int(effort.seconds * _rough_rate(model, sample))
            job = Job(place_of(path), options, rows)
            devices[device] = _on_device(model, job, sample, effort)
    mean_bytes = float(sum(text_sizes(column).mean() for column in sample))
    return {
        "model": scorer.name,
        "model_sha256": scorer.identity,
        "input": {"name": source or "generated text", "mean_bytes": round(mean_bytes, 1)},
        "threads": options.threads or usable_cores(),
        "seconds": effort.seconds,
        "hardware": machine.hardware(),
        "versions": machine.versions(),
        "devices": devices,
    }


def devices_for(scorer: OneModel, asked: str) -> list[str]:
    if asked != "auto":
        return [asked]
    if scorer.manifest.cpu_only or not count_gpus():
        return ["cpu"]
    return ["cpu", "cuda"]


def _warn_of_small_file(source: str, sample: list[pa.Array], scorer: OneModel) -> None:
    is_quick = not any(file.manifest.heavy for file in scorer.files)
    if is_quick and sum(column.nbytes for column in sample) < SMALL_FILE_BYTES:
        log.warning(
            "%s is so small that opening and closing it takes much of the time, so large files "
            "will be faster than these figures say; give a file with a few MB of text.",
            source,
        )


def _warn_of_unreadable_rows(model: Model, sample: list[pa.Array]) -> None:
    first_rows = [column[:CHECKED_ROWS] for column in sample]
    unreadable = model.scores(first_rows, model.threads).unreadable
    if unreadable.any():
        log.warning(
            "The model cannot read %d of the first %d rows. They are timed like the others, but a "
            "run would give them no prediction.",
            unreadable.sum(),
            len(unreadable),
        )


def _on_device(model: Model, job: Job, sample: list[pa.Array], effort: Effort) -> dict[str, Any]:
    seconds = effort.seconds
    rates = [job.rate(model, seconds) for _ in range(ROUNDS)]
    file_to_file = {
        "rows_per_second": statistics.median(rates),
        "noise": noise_of(rates),
        "peak_memory_mib": machine.peak_memory_mib(),
    }
    serial = job.serial_shares(model, seconds)
    latency = latencies(model, list(map(decoded, sample)), effort.batch_sizes, seconds)
    starts = [_cold_start(model) for _ in range(ROUNDS)]
    measured = {point["batch_size"] for point in latency}
    figures: dict[str, Any] = {
        "latency": latency,
        "too_slow": [size for size in effort.batch_sizes if size not in measured],
        "job": file_to_file,
        "stage_microseconds": job.stages(model, seconds),
        "serial_share": serial | {"total": sum(serial.values())},
        "cold_start": {"seconds": statistics.median(starts), "noise": noise_of(starts)},
    }
    if effort.rows:
        projected = statistics.median(starts) + effort.rows / statistics.median(rates)
        figures["projection"] = {"rows": effort.rows, "seconds": projected}
    return figures


def _rough_rate(model: Model, sample: list[pa.Array]) -> float:
    """Return rows per second, from as few rows as take a tenth of a second."""
    for power in range(2, 9):
        part = [column[: 4**power] for column in sample]
        started = time.perf_counter()
        model.scores(part, model.threads)
        taken = time.perf_counter() - started
        if taken > 0.1:
            break
    return len(part[0]) / taken


def _cold_start(model: Model) -> float:
    """Time a new process from its start to its exit, with one row to score."""
    texts = ["a" for _ in model.manifest.columns]
    command = [sys.executable, "-P", "-m", "scorer", "predict", *texts]
    options = model.member.load_keywords() | {"device": model.settings[0], "threads": model.threads}
    with tempfile.TemporaryDirectory() as scratch:
        # A model that was fitted in this process has no file, so the new process is given copies.
        for option, file in zip(("model", "escalate"), model.scorer.files, strict=False):
            copy = Path(scratch, f"{option}.onnx")
            copy.write_bytes(file.content)
            options[option] = copy
        command += [f"--{name}={value}" for name, value in options.items()]
        started = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - started
