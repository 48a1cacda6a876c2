"""Take every measurement on each device, and describe the machine."""

import logging
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from scorer import __version__
from scorer.bench.job import FileBenchmark
from scorer.bench.latency import ROUNDS, latencies, noise_of
from scorer.bench.report import Report
from scorer.compute.arrays import from_strings, offsets_of, to_arrow
from scorer.compute.parallel import usable_cores
from scorer.compute.slicing import text_sizes
from scorer.errors import ScoreError
from scorer.jobs.options import Options
from scorer.model.loaded import Model
from scorer.model.manifest import Manifest
from scorer.model.sample import read_sample
from scorer.model.scorers import OneModel
from scorer.model.sessions import count_gpus
from scorer.storage.places import place_of
from scorer.text.folding import decoded

log = logging.getLogger(__name__)

LATENCY_ROWS = 20_000
SMALL_FILE_BYTES = 2**18  # A sample of LATENCY_ROWS is larger, unless each is about one word.
CHECKED_ROWS = 16  # Few enough that a transformer scores them at once.

PACKAGES = ("onnxruntime", "onnxruntime-gpu", "pyarrow", "numba", "numpy", "tokenizers")

# These shape the generated text.
USUAL_WORDS = 20  # A row has this many words if the model does not record its own mean.
TOTAL_WORDS = 3_000_000
MAX_ROWS = 200_000
GAMMA_SHAPE = 3  # Lengths follow a gamma distribution, which has a tail of long texts.


def measure(
    source: str | None,
    scorer: OneModel,
    options: Options,
    batch_sizes: Sequence[int],
    seconds: float,
) -> Report:
    """Measure each figure for about `seconds`, on a file or on generated text."""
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
            rows = 1 + int(seconds * _rough_rate(model, sample))
            job = FileBenchmark(place_of(path), options, rows)
            devices[device] = _on_device(model, job, sample, batch_sizes, seconds)
    mean_bytes = float(sum(text_sizes(column).mean() for column in sample))
    return {
        "model": scorer.name,
        "model_sha256": scorer.identity,
        "input": {"name": source or "generated text", "mean_bytes": round(mean_bytes, 1)},
        "threads": options.threads or usable_cores(),
        "seconds": seconds,
        "hardware": _hardware(),
        "versions": _versions(),
        "devices": devices,
    }


def devices_for(scorer: OneModel, asked: str) -> list[str]:
    """`auto` means the CPU, and CUDA too if it can be used."""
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


def _on_device(
    model: Model,
    job: FileBenchmark,
    sample: list[pa.Array],
    batch_sizes: Sequence[int],
    seconds: float,
) -> dict[str, Any]:
    rates = [job.rate(model, seconds) for _ in range(ROUNDS)]
    file_to_file = {
        "rows_per_second": statistics.median(rates),
        "noise": noise_of(rates),
        "peak_memory_mib": _peak_memory_mib(),
    }
    serial = job.serial_shares(model, seconds)
    latency = latencies(model, list(map(decoded, sample)), batch_sizes, seconds)
    starts = [_cold_start(model) for _ in range(ROUNDS)]
    measured = {point["batch_size"] for point in latency}
    return {
        "latency": latency,
        "too_slow": [size for size in batch_sizes if size not in measured],
        "job": file_to_file,
        "stage_microseconds": job.stages(model, seconds),
        "serial_share": serial | {"total": sum(serial.values())},
        "cold_start": {"seconds": statistics.median(starts), "noise": noise_of(starts)},
    }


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


def write_generated(manifest: Manifest, path: Path) -> None:
    """Write made-up rows that cost a model about as much as its training rows did.

    The words follow Zipf's law, and the texts' lengths vary as those of real ones do.
    """
    random = np.random.default_rng(0)
    mean_words = max(2.0, manifest.statistics.mean_words if manifest.statistics else USUAL_WORDS)
    rows = min(MAX_ROWS, int(TOTAL_WORDS / mean_words) + 1)
    words_per_text = mean_words / len(manifest.columns)
    space = from_strings([" "])[0]
    columns = []
    for side in range(len(manifest.columns)):
        stream = next(stream for stream in manifest.tokenizer.streams if side in stream.columns)
        vocabulary = from_strings(stream.encoder.words or ["a"])
        lengths = random.gamma(GAMMA_SHAPE, words_per_text / GAMMA_SHAPE, rows)
        lengths = np.ceil(lengths).astype(int)
        # A log-uniform rank makes a word's frequency inversely proportional to its rank.
        log_uniform = (len(vocabulary) + 1) ** random.random(lengths.sum())
        words = vocabulary.take(to_arrow(log_uniform.astype(int) - 1))
        texts = pa.LargeListArray.from_arrays(to_arrow(offsets_of(lengths)), words)
        columns.append(pc.binary_join(texts, space))
    pq.write_table(pa.Table.from_arrays(columns, manifest.columns), path)


def _hardware() -> dict[str, Any]:
    gpus: list[str] = []
    with suppress(OSError, subprocess.SubprocessError):
        query = [
            "nvidia-smi",
            "--query-gpu=name,memory.total,driver_version",
            "--format=csv,noheader",
        ]
        gpus = subprocess.check_output(query, text=True, timeout=20).splitlines()
    return {
        "system": platform.platform(),
        "cpu": _proc_value("/proc/cpuinfo", "model name") or platform.processor(),
        "cores": os.cpu_count(),
        "usable_cores": usable_cores(),
        "memory_mib": _mib("/proc/meminfo", "MemTotal"),
        "gpus": gpus,
    }


def _versions() -> dict[str, str]:
    found = {"score": __version__, "python": platform.python_version()}
    for name in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def _peak_memory_mib() -> int | None:
    """Return this process's peak. `getrusage` would count the memory of its parent too."""
    return _mib("/proc/self/status", "VmHWM")


def _mib(path: str, key: str) -> int | None:
    value = _proc_value(path, key)
    return int(value.split()[0]) // 1024 if value else None


def _proc_value(path: str, key: str) -> str | None:
    text = Path(path).read_text() if Path(path).exists() else ""
    found = re.search(rf"^{key}\s*:\s*(.*)", text, re.MULTILINE)
    return found[1] if found else None
