"""Random histories of a nightly job, checked against a plain record of the input rows.

Each history edits an input folder, and runs or stops `scorer.run` on parts of it. To try many
more histories, set SCORE_TEST_HISTORIES to their number.
"""

import bz2
import csv
import gzip
import io
import itertools
import json
import os
import random
from collections import Counter
from contextlib import suppress
from pathlib import Path

import deltalake
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scorer

HISTORIES = int(os.environ.get("SCORE_TEST_HISTORIES", 40))
STEPS = 25
PREDICTIONS = {"a lovely warm film": "pos", "a dull, awful mess": "neg"}
TEXTS = list(PREDICTIONS)
CONDITIONS = {"pos>=0.5": TEXTS[0], "pos<0.5": TEXTS[1]}  # The text that passes each.
# Each file has some of these columns, and takes a column's values from one of its lists.
COLUMNS = {
    "stars": [[1, 5, None], [2.5, 4.5], ["many", "007"]],
    "note": [['say "hi"', "café", None], [None]],
    "author": [[{"name": "Ada"}, None], [{"name": "Bo", "age": 7}]],
}
EXTENSIONS = ["parquet", "csv", "csv.gz", "tsv", "jsonl", "jsonl.zst", "jsonl.bz2", "json", "xlsx"]
FOLDERS = ["in/day=1", "in/day=2", "in/misc"]
DELTA_TABLES = {"in/shop=a": None, "in/shop=b": ["region"]}  # The columns that partition each.
COMPRESS = {
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".zst": lambda content: pa.compress(content, "zstd", asbytes=True),
}


# The reference


class Reference:
    """What an output folder may hold under `_SUCCESS`. A row is a dict with a unique `id`."""

    def __init__(self):
        self.live = {}  # The rows of each input file and Delta table, by its path.
        self.versions = {}  # Every row that each plain file has held since it was created.
        self.expired = []  # The rows of deleted files, whose outputs stay until they are pruned.
        self.may_repeat = set()  # Ids that an expired file's output may rightly hold as well.

    def write(self, path, rows):
        self.live[path] = [row | partition_values(path) for row in rows]
        self.versions[path] = self.versions.get(path, []) + self.live[path]

    def delete(self, path):
        del self.live[path]
        self.expired += self.versions.pop(path)

    def rows_in(self, source):
        """Return the live rows of a file, of a folder, or of one partition of a Delta table."""
        wanted = partition_values(source).items()
        return [
            row
            for path, rows in self.live.items()
            if Path(path).is_relative_to(source) or Path(source).is_relative_to(path)
            for row in rows
            if wanted <= row.items()
        ]

    def check(self, found, options, source):
        """Check the rows of an output, after a run on `source`."""
        live = self.rows_in("in")
        allowed = [expected_result(row, options) for row in live]
        expired_ids = {str(row["id"]) for row in self.expired}
        for row in found:
            # An expired row may have been scored with any options, so only its id is compared.
            assert row in allowed or row["id"] in expired_ids, f"{row} is stale or wrong"
        counts = Counter(row["id"] for row in found)
        repeated = {key for key, count in counts.items() if count > 1}
        assert repeated <= self.may_repeat, "some rows are there twice"
        for row in self.rows_in(source):
            if passes(row, options) or options.get("rejects"):
                assert expected_result(row, options) in found, f"{row} is missing"


def passes(row, options):
    return "where" not in options or CONDITIONS[options["where"]] == row["text"]


def expected_result(row, options):
    result = row | {"prediction": PREDICTIONS.get(row["text"])}
    if "keep" in options:
        partitions = DELTA_TABLES.get(f"in/shop={row.get('shop')}") or []
        result = {key: result.get(key) for key in ("id", "prediction", "day", "shop", *partitions)}
    if not passes(row, options):
        result["rejected_by"] = options["where"]
    return comparable(result)


def comparable(row):
    """Remove the differences between formats: a value becomes text, and a null is left out."""
    result = {}
    for key, value in row.items():
        if isinstance(value, str) and value.startswith("{"):
            value = json.loads(value)
        if isinstance(value, dict):
            result[key] = comparable(value)
        elif value not in (None, "") and key != "confidence":
            result[key] = str(value).removesuffix(".0")
    return result


def partition_values(path):
    return dict(part.split("=") for part in Path(path).parts if "=" in part)


# Writing inputs and reading outputs, with none of the project's own code


def write_file(path, names, rows):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    kind = path.suffixes[0]
    if kind == ".parquet":
        pq.write_table(to_table(names, rows), path, row_group_size=2)
        return
    cells = [names]
    for row in rows:
        cells.append([json.dumps(v) if isinstance(v, dict) else v for v in row.values()])
    if kind == ".xlsx":
        book = openpyxl.Workbook()
        for line in cells:
            book.active.append(line)
        book.save(path)
        return
    text = io.StringIO()
    if kind == ".json":
        json.dump(rows, text)
    elif kind == ".jsonl":
        text.writelines(json.dumps(row) + "\n" for row in rows)
    else:
        csv.writer(text, delimiter="\t" if kind == ".tsv" else ",").writerows(cells)
    path.write_bytes(COMPRESS.get(path.suffix, bytes)(text.getvalue().encode()))


def to_table(names, rows):
    types = {"id": pa.int64(), "text": pa.string()}
    return pa.table({name: pa.array([r[name] for r in rows], types.get(name)) for name in names})


def read_file(path):
    kind = path.suffixes[-2] if path.suffix in COMPRESS else path.suffix
    if kind == ".parquet":
        table = pq.ParquetFile(path).read()
        encoded = [field.name for field in table.schema if isinstance(field.type, pa.JsonType)]
        return [
            row | {name: json.loads(row[name] or "null") for name in encoded}
            for row in table.to_pylist()
        ]
    if kind == ".xlsx":
        names, *lines = openpyxl.load_workbook(path).active.values
        return [dict(zip(names, line, strict=True)) for line in lines]
    with pa.input_stream(path) as stream:
        text = stream.read().decode()
    if kind == ".json":
        return json.loads(text or "[]")
    if kind == ".jsonl":
        return [json.loads(line) for line in text.splitlines()]
    return list(csv.DictReader(io.StringIO(text), delimiter="\t" if kind == ".tsv" else ","))


def read_output(output):
    """Read a file or a folder as one table, with the partition values of each file's folders."""
    paths = [Path(output), *sorted(Path(output).rglob("[!._]*"))]
    files = [path for path in paths if path.is_file() and "/." not in path.as_posix()]
    return [comparable(partition_values(path) | row) for path in files for row in read_file(path)]


def rejects_of(output):
    """The folder `rej` mirrors the folder `out`."""
    return "rej" + output.removeprefix("out")


def read_outputs(output, options):
    """Read the kept rows, and the rejected ones if the run writes them."""
    kept = read_output(output)
    rejected = read_output(rejects_of(output)) if options.get("rejects") else []
    assert not any("rejected_by" in row for row in kept)
    assert all("rejected_by" in row for row in rejected)
    return kept + rejected


def assert_one_schema(paths):
    """Compare Parquet's own types, in which Arrow's several kinds of string are one."""
    columns = {}
    for path in paths:
        schema = pq.ParquetFile(path).schema
        columns[path] = {(c.path, c.physical_type, str(c.logical_type)) for c in schema}
    everything = set().union(*columns.values())
    lacking = {str(path): everything - own for path, own in columns.items() if own != everything}
    assert not lacking, f"some outputs lack columns: {lacking}"


# The steps


class Stopped(KeyboardInterrupt):
    pass


class StoppingName:
    """An input's name that stops the run as soon as it is looked at."""

    def __fspath__(self):
        raise Stopped


class History:
    def __init__(self, seed, model):
        self.random = random.Random(seed)
        self.model = model
        self.reference = Reference()
        self.ids = itertools.count(1)
        self.file_numbers = itertools.count(1)
        self.deleted_paths = []
        self.moved_paths = set()
        self.rewritten_ids = set()
        self.is_filtered = seed % 2 == 1
        self.options = self.choose_options()

    def choose_options(self):
        """Choose the options that shape the outputs. They last for several runs."""
        options = {"format": self.random.choice([None, None, "parquet", "parquet", "csv", "jsonl"])}
        if self.random.random() < 0.2:
            options["keep"] = ["id"]
        return options | self.choose_filter()

    def choose_filter(self):
        if not self.is_filtered:
            return {}
        where = {"where": self.random.choice(list(CONDITIONS))}
        return self.random.choice([{}, where, *[where | {"rejects": True}] * 4])

    def new_rows(self, ids, columns):
        rows = []
        for number in ids:
            # The first row has a text, because a file with none at all is refused.
            row = {"id": number, "text": self.random.choice([*TEXTS, None] if rows else TEXTS)}
            rows.append(row | {name: self.random.choice(columns[name]) for name in columns})
        return rows

    def new_ids(self, fewest):
        return list(itertools.islice(self.ids, self.random.randint(fewest, 3)))

    def write(self, path, ids):
        names = self.random.sample(list(COLUMNS), self.random.randint(0, len(COLUMNS)))
        rows = self.new_rows(ids, {name: self.random.choice(COLUMNS[name]) for name in names})
        print("write", path, names, rows)
        write_file(path, ["id", "text", *names], rows)
        self.reference.write(path, rows)

    def plain_files(self):
        return [path for path in self.reference.live if path not in DELTA_TABLES]

    def delta_tables(self):
        return [path for path in self.reference.live if path in DELTA_TABLES]

    def new_path(self, extension):
        return f"{self.random.choice(FOLDERS)}/part{next(self.file_numbers)}.{extension}"

    def add_file(self):
        if self.deleted_paths and self.random.random() < 0.3:
            path = self.deleted_paths.pop()
        else:
            path = self.new_path(self.random.choice(EXTENSIONS))
        self.write(path, self.new_ids(fewest=0))

    def change_file(self):
        path = self.random.choice(self.plain_files())
        # A file that was both moved and rewritten cannot be told from a new one, so it gets no
        # row that the output under its old name still has.
        kept = [] if path in self.moved_paths else self.reference.live[path][1:]
        self.rewritten_ids |= {str(row["id"]) for row in kept}
        self.write(path, [row["id"] for row in kept] + self.new_ids(fewest=0))

    def rename_file(self):
        old = self.random.choice(self.plain_files())
        new = self.new_path(old.partition(".")[2])
        print("rename", old, new)
        Path(new).parent.mkdir(exist_ok=True)
        Path(old).rename(new)
        rows = self.reference.live[old]
        # A file that was both rewritten and moved to another folder cannot be told from a new one.
        if Path(old).parent != Path(new).parent:
            self.reference.may_repeat |= {str(row["id"]) for row in rows} & self.rewritten_ids
        self.reference.delete(old)
        self.reference.write(new, [{k: v for k, v in row.items() if k != "day"} for row in rows])
        self.moved_paths.add(new)

    def delete_file(self):
        if len(self.plain_files()) > 1:  # A folder with no data at all is refused.
            path = self.random.choice(self.plain_files())
            print("delete", path)
            Path(path).unlink()
            self.reference.delete(path)
            self.deleted_paths.append(path)

    def append_to_delta_table(self):
        table = self.random.choice(list(DELTA_TABLES))
        columns = {"region": ["north", "south"]}
        if self.random.random() < 0.5:
            columns["stars"] = [1, 5]
        if self.random.random() < 0.5:
            columns["author"] = self.random.choice([[{"name": "Ada"}], [{"name": "Bo", "age": 7}]])
        # Any row may end up alone in a file, so each has a text.
        rows = self.new_rows(self.new_ids(fewest=1), columns | {"text": TEXTS})
        print("append", table, rows)
        deltalake.write_deltalake(
            table,
            to_table(list(rows[0]), rows),
            mode="append",
            schema_mode="merge",
            partition_by=DELTA_TABLES[table],
        )
        self.reference.write(table, self.reference.live.get(table, []) + rows)

    def rewrite_delta_table(self):
        if not self.delta_tables():
            return
        path = self.random.choice(self.delta_tables())
        table, rows = deltalake.DeltaTable(path), self.reference.live[path]
        action = self.random.choice(["delete", "update", "compact", "vacuum"])
        row = self.random.choice(rows or [{"id": 0}])
        print(action, path, row["id"])
        if action == "delete":
            table.delete(f"id = {row['id']}")
            self.reference.write(path, [other for other in rows if other is not row])
        elif action == "update":
            row["text"] = self.random.choice(TEXTS)
            table.update(new_values={"text": row["text"]}, predicate=f"id = {row['id']}")
        elif action == "compact":
            table.optimize.compact()
        else:
            table.vacuum(0, dry_run=False, enforce_retention_duration=False)

    def run_on_a_file_of_a_delta_table(self):
        """The file is read as plain Parquet, which must not mislead later runs on its table."""
        uris = [uri for t in self.delta_tables() for uri in deltalake.DeltaTable(t).file_uris()]
        if uris:
            # The files have random names, so one is chosen by its rows to keep the history seeded.
            uri = min(uris, key=lambda uri: min(row["id"] for row in read_file(Path(uri))))
            print("run", uri, self.options)
            with suppress(scorer.ScoreError):
                self.score(os.path.relpath(uri), "out", self.options)

    def change_options(self):
        self.options = self.choose_options()

    def change_filter(self):
        others = {k: v for k, v in self.options.items() if k not in ("where", "rejects")}
        self.options = others | self.choose_filter()

    def delete_rejects(self):
        """The files of a Delta table have random names, so they are left to keep the seed."""
        if paths := sorted(Path("rej").glob("*/part[0-9]*")):
            path = self.random.choice(paths)
            print("delete", path)
            path.unlink()

    def run_shards(self):
        """Run all the shards of a job, or only some, which leaves the rest to later runs."""
        source, output, options = self.choose_run(is_shard=True)
        total = self.random.randint(1, 3)
        numbers = self.random.sample(range(total), self.random.choice([1, total, total]))
        print("shards", numbers, "of", total, source, output, options)
        for number in numbers:
            try:
                self.score(source, output, options | {"shard": (number, total)})
            except scorer.ScoreError as error:
                assert error.summary is None  # The source has no data, and no file may fail.
                return
            assert not Path(output, "_SUCCESS").exists()
        if len(numbers) == total:
            assert self.score(source, output, options | {"dry_run": True}).pending == []

    def choose_run(self, is_shard=False):
        """Return an input, an output in the output folder, and options."""
        options = self.options | self.random.choice([{}, {"prune": True}, {"prune": True}])
        if self.random.random() < 0.1:
            options = self.options | {"keep_orphans": True}
        file = self.random.choice(self.plain_files())
        partitions = [path.as_posix() for path in sorted(Path("in").glob("**/*=*"))]
        partition = self.random.choice(partitions or ["in"])
        stem, _, extension = file.removeprefix("in/").partition(".")
        one_output = f"out/{stem}.{self.options['format'] or extension}"
        if is_shard:
            places = [("in", "out"), ("in", "out"), (partition, "out"), ("in/misc", "out/misc")]
            return *self.random.choice(places), self.options
        return self.random.choice(
            [
                ("in", "out", options),
                ("in", "out", options),
                (partition, "out", options),
                (partition, "out", options),
                (file, "out", options),
                ("in/misc", "out/misc", options),
                (file, one_output, self.options),
            ]
        )

    def score(self, source, output, options):
        # In a folder, workbooks are read only through a glob that names them.
        books = source in ("in", *FOLDERS) and any(Path(source).glob("**/*.xlsx"))
        sources = [source, f"{source}/**/*.xlsx"] if books else source
        if options.get("keep_orphans"):
            self.reference.may_repeat |= {str(row["id"]) for row in self.reference.expired}
        if options.get("rejects"):
            options = options | {"rejects": rejects_of(output)}
        return scorer.run(sources, output, model=self.model, **{"threads": 1, **options})

    def run(self, *arguments):
        source, output, options = arguments or self.choose_run()
        options = options | {"threads": self.random.choice([1, 2])}
        print("run", source, output, options)
        try:
            summary = self.score(source, output, options)
        except scorer.ScoreError as error:
            print("  refused:", error)
            # All the inputs are sound, so no file may fail.
            problems = error.summary.problems if error.summary else []
            assert problems == []
            assert not (output == "out" and Path("out/_SUCCESS").exists())
            return
        print("  ", summary.files, summary.not_current)
        covers_rejects = options.get("rejects") or not Path("rej").exists()
        if (source, options.get("prune")) == ("in", True) and covers_rejects:
            self.reference.expired.clear()
            self.reference.may_repeat.clear()
        if output == "out":
            assert Path("out/_SUCCESS").exists() != bool(summary.not_current)
            has_both = bool(options.get("rejects") and not summary.not_current)
            assert Path("rej/_SUCCESS").exists() == has_both
            self.check(options, source)
        else:
            assert not (summary.files["scored"] and Path("out/_SUCCESS").exists())
            if Path(output).is_file() or Path(output, "_SUCCESS").exists():
                self.reference.check(read_outputs(output, options), options, source)
        had_success = Path("out/_SUCCESS").exists()
        assert self.score(source, output, options).files["scored"] == 0
        assert Path("out/_SUCCESS").exists() == had_success

    def stop_a_run(self):
        """Stop a run as it starts, or kill it after some changes to the disk."""
        is_shard = self.random.random() < 0.25
        source, output, options = self.choose_run(is_shard)
        if is_shard:
            options = options | {"shard": (self.random.randrange(2), 2)}
        last = self.random.choice([0, 1, 2, 3, 5, 8, 13, 21])
        print("stop", source, output, options, "after", last)
        changes = itertools.count()
        had_both_markers = Path("out/_SUCCESS").exists() and Path("rej/_SUCCESS").exists()

        def dying(function):
            def change(*arguments, **keywords):
                # A dead run cannot clean up. Only its lock goes, as with a real process.
                if not str(arguments[0]).endswith("lock") and next(changes) >= last:
                    raise Stopped
                return function(*arguments, **keywords)

            return change

        with pytest.MonkeyPatch.context() as patch, suppress(Stopped, scorer.ScoreError):
            for name in ("replace", "unlink", "fsync") if last else ():
                patch.setattr(os, name, dying(getattr(os, name)))
            self.score(source if last else StoppingName(), output, options)
        # A kill between the deletions of two markers leaves the second, but has changed no row.
        is_between_markers = last == 1 and had_both_markers
        if output == "out" and not is_between_markers:
            self.check(options, source)

    def check(self, options, source):
        if Path("out/_SUCCESS").exists() or Path("rej/_SUCCESS").exists():
            assert Path("rej/_SUCCESS").exists() == bool(options.get("rejects"))
            self.reference.check(read_outputs("out", options), options, source)


WEIGHTS = {
    History.add_file: 4,
    History.change_file: 2,
    History.rename_file: 2,
    History.delete_file: 1,
    History.append_to_delta_table: 3,
    History.rewrite_delta_table: 3,
    History.change_options: 1,
    History.change_filter: 2,
    History.delete_rejects: 1,
    History.run: 9,
    History.run_shards: 2,
    History.run_on_a_file_of_a_delta_table: 1,
    History.stop_a_run: 3,
}


@pytest.mark.parametrize("seed", range(HISTORIES))
def test_success_means_that_the_folder_has_each_live_row_once(seed, sentiment):
    """Run with --show-capture=stdout to see the steps that led to a failure."""
    history = History(seed, sentiment)
    history.add_file()
    for step in history.random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=STEPS):
        step(history)

    # Whatever has happened, one run over everything with `prune` repairs the folder.
    history.write(history.new_path("csv"), history.new_ids(fewest=1))
    history.run("in", "out", history.options | {"prune": True})
    assert Path("out/_SUCCESS").exists()
    if history.options["format"] == "parquet":
        plain = [path for path in history.plain_files() if not path.endswith(".parquet")]
        stems = [path.removeprefix("in/").partition(".")[0] for path in plain]
        assert_one_schema(f"out/{stem}.parquet" for stem in stems)
    for table in history.delta_tables():
        assert_one_schema(Path("out", Path(table).name).rglob("*.parquet"))
