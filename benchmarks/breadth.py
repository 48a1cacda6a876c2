"""Time every model family through every interface, and on inputs that nothing was tuned on."""

import sys
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

import containers
import odd_inputs
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
from imported_fasttext import imported, original
from inputs import converted, made
from models import FAMILIES, family_model, trained
from timing import SCORE, arguments, header, once, output_of, row, side_by_side

FORMATS = (".parquet", ".csv", ".jsonl")
READER_ROWS = 1_000_000
API = [sys.executable, Path(__file__).with_name("api_call.py")]


def stored(name: str, make: Callable[[], pa.Table], args: Namespace) -> Path:
    path = args.work / f"{name}.parquet"
    if not path.exists():
        pq.write_table(make(), path)
    return path


def run(source: Path, model: Path, args: Namespace, *options: str) -> tuple[float, float]:
    """Return the seconds and peak MiB of `score run`, into the input's format."""
    return run_into(f"out{source.suffix}", source, model, args, *options)


def run_into(
    name: str, source: Path, model: Path, args: Namespace, *options: str
) -> tuple[float, float]:
    output = args.work / "out" / name
    rejects = str(output.with_stem("rejects"))
    options = tuple(option.replace("REJECTS", rejects) for option in options)
    command = [*SCORE, "run", source, "-m", model, "--device=cpu", "-o", output, *options]
    timing = side_by_side({"": command}, args.runs, args.work / "out")[""]
    return timing.seconds, timing.peak_mib


def fasttext_model(name: str, args: Namespace) -> Path:
    output_of([*SCORE, "export", original(name, args), "-o", imported(name, args)])
    return imported(name, args)


def grid(args: Namespace) -> None:
    header("Seconds", "Rows", "Parquet", "CSV", "JSON Lines", "list", "pandas", "Arrow")
    models = {name: (family_model(name, args), *own[2:]) for name, own in FAMILIES.items()}
    models["built-in"] = "sentiment", 2_000_000, ("text",)
    models["lid.176"] = fasttext_model("lid.176", args), 2_000_000, ("text",)
    for family, (model, most, columns) in models.items():
        for rows in (1, 1000, most):
            source = made(
                "headlines" if len(columns) == 1 else "headline-pairs", rows, args.data, args.work
            )
            options = [f"--text={column}" for column in columns]
            files = [run(converted(source, kind), model, args, *options)[0] for kind in FORMATS]
            calls = map(float, output_of([*API, model, source, *columns]).split())
            row(family, f"{rows:,}", *(f"{s:.2f}" for s in files), *(f"{s:.2g}" for s in calls))


def readers(args: Namespace) -> None:
    table = pq.read_table(made("headlines", READER_ROWS, args.data, args.work))
    model, folder = family_model("linear", args), args.work / "containers"
    folder.mkdir(exist_ok=True)
    header(f"{READER_ROWS:,} headlines, into Parquet", "Seconds", "Peak MiB")
    for title, (name, write, text) in containers.CONTAINERS.items():
        source = folder / name
        if not source.exists():
            write(table, source)
        options = [f"--text={text}", *(["--format=parquet"] if source.is_dir() else [])]
        output = "scored" if source.is_dir() else "out.parquet"
        seconds, peak = run_into(output, source, model, args, *options)
        row(title, f"{seconds:.2f}", f"{peak:.0f}")


def scripts(args: Namespace) -> None:
    def own_model(script: str) -> Path:
        path, table = (
            args.work / f"{script}.onnx",
            pq.read_table(args.data / "imdb" / "train.parquet"),
        )
        if not path.exists():
            texts = odd_inputs.transliterated(table["text"].to_pylist(), script)
            source = stored(
                f"{script}-train", lambda: pa.table({"text": texts, "label": table["label"]}), args
            )
            output_of([*SCORE, "train", source, "--text=text", "--label=label", "-o", path])
        return path

    english = trained("default-imdb", args)
    models = {"English": english, "Chinese": trained("default-hotels-zh", args)}
    header("MB/s, whole process", "With a model of its own", "With the English model")
    for script in (*models, *odd_inputs.ALPHABETS):
        source = stored(script, partial(odd_inputs.in_script, script, args.data), args)
        size = pq.read_table(source).nbytes / 1e6
        both = models.get(script) or own_model(script), english
        row(script, *(f"{size / run(source, model, args)[0]:.0f}" for model in both))


def shapes(args: Namespace) -> None:
    cases = {
        "Uneven lengths": (odd_inputs.uneven, "default-imdb", []),
        "Uneven lengths, LSTM": (odd_inputs.uneven, "imdb-lstm", []),
        "200 other columns": (odd_inputs.wide, "default-imdb", []),
        "150 classes": (odd_inputs.queries, "default-clinc150", []),
        "150 probabilities": (odd_inputs.queries, "default-clinc150", ["--probabilities"]),
        "`--where`": (odd_inputs.uneven, "default-imdb", ["--where=pos>=0.5"]),
        "`--where` and `--rejects`, 200 other columns": (
            odd_inputs.wide,
            "default-imdb",
            ["--where=pos>=0.5", "--rejects=REJECTS"],
        ),
    }
    header("Seconds (peak MiB)", "Rows", "Parquet", "CSV", "JSON Lines")
    for name, (make, model, options) in cases.items():
        source = stored(make.__name__, partial(make, args.data), args)
        found = [run(converted(source, k), trained(model, args), args, *options) for k in FORMATS]
        rows = pq.read_metadata(source).num_rows
        row(name, f"{rows:,}", *(f"{seconds:.2f} ({peak:.0f})" for seconds, peak in found))


def files(args: Namespace) -> None:
    folder, out = odd_inputs.scattered(args.work / "scattered", args.data), args.work / "out"
    command = [*SCORE, "run", folder, "-m", trained("default-imdb", args), "-o", out / "scored"]
    header("3,000 files of 200 rows", "Seconds")
    row("First run", side_by_side({"": command}, args.runs, out)[""])
    row("With nothing changed", side_by_side({"": command}, args.runs)[""])


def commands(args: Namespace) -> None:
    cases = {
        "imdb": (pq.read_table, "train.parquet", "text", "label"),
        "clinc150": (pyarrow.csv.read_csv, "train.csv", "text", "label"),
        "sarcasm": (pyarrow.json.read_json, "train.jsonl", "headline", "is_sarcastic"),
        "goemotions": (pq.read_table, "train.parquet", "text", "labels"),
        "emobank": (pyarrow.csv.read_csv, "train.csv", "text", "valence"),
    }
    titles = ["`train`", "`export`", "`eval --html`", "`eval --baseline`", "`audit`"]
    header("Seconds (peak MiB)", "Rows", *titles)
    for name, (read, file, text, label) in cases.items():
        table = read(args.data / name / file)
        source = stored(f"{name}-tenfold", partial(odd_inputs.tenfold, table, text, label), args)
        model, again = args.work / f"{name}-tenfold.onnx", args.work / "exported.onnx"
        columns, out = ["--text=text", "--label=label"], args.work / "out"
        steps = [
            ["train", source, *columns, "-o", model],
            ["export", model.with_suffix(".pt"), "--sample", source, "-o", again],
            ["eval", source, "-m", model, "--html", out / "page.html"],
            ["eval", source, "-m", model, "--baseline", again],
            ["audit", source, *columns, "-o", out / "suspects.parquet"],
        ]
        found = ["{:.1f} ({:.0f})".format(*once([*SCORE, *step], out)) for step in steps]
        row(name, f"{10 * len(table):,}", *found)


def main() -> None:
    parts = {part.__name__: part for part in (grid, readers, scripts, shapes, files, commands)}
    args = arguments(__doc__, list(parts))
    for name in args.only:
        parts[name](args)


if __name__ == "__main__":
    main()
