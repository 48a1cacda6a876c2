"""Time awkward inputs at one size and at ten times that size.

Cost should grow no faster than the job, unless the input is refused quickly at a stated limit.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import chdir
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from timing import SCORE, header, output_of, row

TEXT = "a great film"

# A child's peak memory starts at its parent's size, so a small process stands between the two.
WATCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
done = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
seconds = time.perf_counter() - started
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
outcome = done.stderr.strip().splitlines()[-1][:90] if done.returncode else "done"
print(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, outcome)
"""

# Each case writes its input at a scale of 1 or 10, and returns the arguments for `score`.
Case = Callable[[int], list[str]]


def write_jsonl(rows: Iterable[dict[str, object]]) -> None:
    Path("in.jsonl").write_text("".join(json.dumps(item) + "\n" for item in rows))


def distinct_keys(scale: int, *, nested: bool, keep: bool, output: str) -> list[str]:
    rows = []
    for number in range(5000 * scale):
        votes = {f"user{number}{letter}": 1 for letter in "abc"}
        rows.append({"id": number, "text": TEXT} | ({"votes": votes} if nested else votes))
    write_jsonl(rows)
    options = ["--keep", "id"] if keep else []
    return ["run", "in.jsonl", "-o", f"out.{output}", *options]


def join(scale: int) -> list[str]:
    keys = range(250_000 * scale)
    pq.write_table(pa.table({"key": keys[::-1]}), "in.parquet")
    pq.write_table(pa.table({"key": keys, "text": [TEXT] * len(keys)}), "texts.parquet")
    return ["run", "in.parquet", "--join", "texts.parquet", "--on", "key"]


def long_line(scale: int, *, kind: str) -> list[str]:
    text = "good film " * (400_000 * scale)
    if kind == "jsonl":
        write_jsonl([{"text": text}, {"text": TEXT}])
        return ["run", "in.jsonl"]
    if kind == "first-row":
        Path("in.csv").write_text(f"id,text\n1,{text}\n2,{TEXT}\n")
        return ["run", "in.csv"]
    Path("in.csv").write_text(f"{text}\n{TEXT}\n")
    options = ["--no-header"] if kind == "no-header" else []
    return ["run", "in.csv", *options]


def many_columns(scale: int, *, source: str, output: str) -> list[str]:
    cells = {"text": TEXT} | {f"c{number}": "x" for number in range(10_000 * scale)}
    if source == "jsonl":
        write_jsonl([cells] * 10)
    elif source == "csv":
        lines = [",".join(cells), *[",".join(cells.values())] * 10]
        Path("in.csv").write_text("\n".join(lines))
    else:
        pq.write_table(pa.Table.from_pylist([cells] * 10), "in.parquet")
    return ["run", f"in.{source}", "-o", f"out.{output}"]


def compressible_rows(scale: int) -> list[str]:
    """Many tiny rows are followed by huge, distinct ones that compress to almost nothing."""
    huge = [f"{number} " + "good " * 800_000 for number in range(20 * scale)]
    texts = pa.array([TEXT] * 30_000 + huge, pa.large_string())
    pq.write_table(pa.table({"text": texts}), "in.parquet", compression="zstd", write_batch_size=1)
    return ["run", "in.parquet"]


def many_classes(scale: int) -> list[str]:
    labels = [f"class{number}" for number in range(200 * scale)] * 10
    texts = [f"about {label} {row % 7}" for row, label in enumerate(labels)]
    pq.write_table(pa.table({"text": texts, "label": labels}), "in.parquet")
    output_of([*SCORE, "train", "in.parquet", "--text=text", "--label=label", "-o", "model.onnx"])
    return ["eval", "in.parquet", "-m", "model.onnx", "--label=label"]


def all_cases() -> dict[str, Case]:
    cases: dict[str, Case] = {"join": join}
    formats = ("jsonl", "csv", "parquet")
    for output in formats:
        for place in ("nested", "top"):
            keys = partial(distinct_keys, nested=place == "nested", output=output)
            cases[f"{place}-keys-to-{output}"] = partial(keys, keep=False)
            cases[f"{place}-keys-keep-to-{output}"] = partial(keys, keep=True)
        for source in formats:
            columns = partial(many_columns, source=source, output=output)
            cases[f"columns-{source}-to-{output}"] = columns
    for kind in ("header", "no-header", "first-row", "jsonl"):
        cases[f"long-line-{kind}"] = partial(long_line, kind=kind)
    cases["compressible-rows"] = compressible_rows
    cases["eval-classes"] = many_classes
    return cases


def main() -> None:
    cases = all_cases()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--scales", nargs="+", type=int, default=[1, 10])
    arguments = parser.parse_args()
    header("Case", "Scale", "Seconds", "CPU seconds", "Peak MiB", "Outcome")
    for name in arguments.only:
        for scale in arguments.scales:
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                command = [*SCORE, *cases[name](scale)]
                watched = [sys.executable, "-c", WATCHER, *command]
                report = subprocess.check_output(watched, text=True)
            *figures, outcome = report.strip().split(maxsplit=3)
            row(name, f"{scale}x", *(f"{float(figure):.1f}" for figure in figures), outcome)


if __name__ == "__main__":
    main()
