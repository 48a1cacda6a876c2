"""The columns that a file takes from the other files of its data set."""

import datetime
import json
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from scorer.tables import formats
from scorer.tables.columns import distinct_names

GOOD = "A great film, I loved it"
TO_FOLDER = ("-m", "sentiment", "-o", "out")
TO_PARQUET = (*TO_FOLDER, "--format=parquet")
DAY = datetime.date(2020, 1, 2)


def write(name, *rows):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [{"text": GOOD, **row} for row in rows]
    if not rows or path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    elif path.suffix == ".csv":
        pd.DataFrame(rows).to_csv(path, index=False)
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for cells in (rows[0].keys(), *(row.values() for row in rows)):
            book.active.append(list(cells))
        book.save(path)
    else:
        save = pq.write_table if path.suffix == ".parquet" else pyarrow.feather.write_feather
        save(pa.Table.from_pylist(rows), path)


def column(name):
    """Read the outputs as one table, which they are only if their schemas agree."""
    tables = [pq.ParquetFile(path).read() for path in sorted(Path("out").rglob("*.parquet"))]
    return pa.concat_tables(tables)[name].to_pylist()


@pytest.fixture
def opened(monkeypatch):
    names, open_file = [], formats.open_file

    def recording(request):
        names.append(request.source.place.name)
        return open_file(request)

    monkeypatch.setattr(formats, "open_file", recording)
    return names


@pytest.mark.parametrize("first_runs", [["in/a.jsonl", "in/b.jsonl"], ["in/a*", "in/b.jsonl"]])
def test_a_run_on_the_folder_gives_one_schema_to_files_scored_apart(score, opened, first_runs):
    write("in/a.jsonl", {"id": 1})
    write("in/b.jsonl", {"id": "x7"})
    for name in (*first_runs, "in"):
        score("run", name, *TO_PARQUET)
    assert column("id") == ["1", "x7"]
    opened.clear()
    assert score("run", "in", *TO_PARQUET, "--json").json["files"]["skipped"] == 2
    assert not opened


@pytest.mark.parametrize("keep", [(), ("--keep=id", "--keep=day")])
def test_a_rerun_of_mixed_formats_opens_no_input(score, opened, keep):
    write("in/a.parquet", {"id": 2, "day": 7})
    write("in/day=1/b.csv", {"id": 1, "day": 1})
    write("in/day=2/c.jsonl")
    write("in/d.parquet")
    write("in/e.jsonl", {"id": 3, "day": 5})
    score("run", "in", *TO_PARQUET, *keep)
    opened.clear()
    assert score("run", "in", *TO_PARQUET, *keep, "--json").json["files"]["skipped"] == 5
    assert not opened


def test_a_column_that_only_some_outputs_have_as_a_folder_reaches_the_others(score):
    write("in/a.csv", {})
    score("run", "in", *TO_PARQUET)
    write("in/b.csv", {})
    write("in/day=1/c.csv", {"day": 1})
    score("run", "in", *TO_PARQUET)
    assert pq.read_schema("out/a.parquet") == pq.read_schema("out/b.parquet")


def test_a_dry_run_lists_the_outputs_that_a_new_key_outdates(score):
    write("in/a.jsonl", {})
    score("run", "in", *TO_PARQUET)
    write("in/b.jsonl", {"late": 1})
    assert len(score("run", "in", *TO_PARQUET, "--dry-run", "--json").json["pending"]) == 2


def test_a_receipt_with_only_the_first_hash_stays_current_beside_a_new_file(score):
    write("in/a.jsonl", {"user_id": 1})
    score("run", "in", *TO_PARQUET)
    [path] = Path(".out.score").glob("*.json")
    stored = json.loads(path.read_text())
    stored["receipts"][0]["columns"] = "c44ea8dda961ddc0"  # Release 0.2.0 wrote this.
    path.write_text(json.dumps(stored))
    write("in/b.jsonl", {"user_id": 2})
    assert score("run", "in", *TO_PARQUET, "--json").json["files"]["skipped"] == 1


@pytest.mark.parametrize("extension", ["csv", "jsonl", "xlsx", "arrow"])
def test_a_kept_name_has_one_spelling_also_when_the_other_comes_later(score, extension):
    write(f"in/a.{extension}", {"User ID": "a"})
    score("run", "in", *TO_PARQUET, "--keep=user_id")
    assert column("User ID") == ["a"]
    write(f"in/b.{extension}", {"userid": "b"})
    write(f"in/c.{extension}", {})
    score("run", "in", *TO_PARQUET, "--keep=user_id")
    assert column("user_id") == ["a", "b", None]


def test_each_file_is_scored_by_its_own_spelling_of_the_text(score):
    Path("in").mkdir()
    Path("in/a.csv").write_text(f'Text,id\n"{GOOD}",1\n')
    write("in/b.csv", {"id": 2})
    score("run", "in", *TO_PARQUET)
    assert column("prediction") == ["pos", "pos"]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (("xlsx", 7), ("xlsx", 1.5), [7.0, 1.5]),
        (("xlsx", DAY), ("xlsx", None), [DAY, None]),
        (("xlsx", True), ("jsonl", False), [True, False]),
        (("xlsx", DAY), ("csv", "soon"), [str(DAY), "soon"]),
        (
            ("xlsx", DAY),
            ("xlsx", datetime.datetime(2020, 1, 2, 3)),
            [datetime.datetime(2020, 1, 2), datetime.datetime(2020, 1, 2, 3)],
        ),
        (("arrow", 2**60 + 1), ("arrow", 0.5), [str(2**60 + 1), "0.5"]),
        (("arrow", {"a": 1}), ("arrow", {"b": 2}), [{"a": 1, "b": None}, {"a": None, "b": 2}]),
        (("arrow", [1]), ("jsonl", {"b": 2}), ["[1]", '{"b":2}']),
        (("parquet", DAY), ("jsonl", None), [DAY, None]),
        (("parquet", {"a": 1}), ("jsonl", None), [{"a": 1}, None]),
        (("arrow", [1]), ("xlsx", None), [[1], None]),
    ],
)
def test_a_shared_type_holds_the_values_of_every_file(score, first, second, expected):
    files = [f"in/a.{first[0]}", f"in/b.{second[0]}"]
    write(files[0], {"value": first[1]})
    write(files[1], {"value": second[1]})
    score("run", *files, *TO_PARQUET)
    found = column("value")
    assert found == expected
    assert list(map(type, found)) == list(map(type, expected))


def test_a_kept_json_field_has_one_type_and_may_hold_lists(score):
    write("in/a.jsonl", {"meta": {"tags": "x"}})
    write("in/b.jsonl", {"meta": {"tags": ["y", "z"]}})
    write("in/c.jsonl", {"meta": {}})
    score("run", "in", *TO_PARQUET, "--keep=meta.tags")
    assert column("meta.tags") == ['"x"', '["y","z"]', None]


@pytest.mark.parametrize("source", ["in", "in/country=US/a.jsonl"])
@pytest.mark.parametrize("value", ["FR", ["FR"]])
def test_a_late_json_key_that_differs_from_its_folder_is_written(score, source, value):
    write("in/country=US/a.jsonl", *[{}] * 900, {"country": value})
    assert "differs from the folder" in score("run", source, *TO_PARQUET).err
    assert "FR" in column("country")[-1]


@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
def test_empty_parts_do_not_each_open_another_file(score, opened, extension):
    write(f"in/a.{extension}", {"id": 1})
    for number in range(5):
        write(f"in/b{number}.{extension}")
    score("run", "in", *TO_FOLDER, "--keep=id")
    assert opened.count(f"a.{extension}") == 2


def test_an_empty_output_gets_the_columns_of_a_file_that_comes_later(score):
    write("in/a.parquet")
    score("run", "in", *TO_FOLDER)
    write("in/b.parquet", {"review": {"stars": 5}})
    score("run", "in", *TO_FOLDER)
    assert column("review") == [{"stars": 5}]
    score("run", "in", *TO_FOLDER, "--keep=review.stars")
    assert column("review.stars") == [5]


@pytest.mark.parametrize("written", ["parquet", "csv", "jsonl", "xlsx"])
def test_columns_of_one_name_all_reach_the_output_from_every_format(score, written):
    Path("in").mkdir()
    names, cells = ["tag", "tag", "text"], ["ui", "bug", "Great"]
    table = pa.table([[cell] for cell in cells], names)
    pq.write_table(table, "in/a.parquet")
    pyarrow.feather.write_feather(table, "in/b.arrow")
    Path("in/c.csv").write_text("tag,tag,text\nui,bug,Great\n")
    book = openpyxl.Workbook()
    book.active.append(names)
    book.active.append(cells)
    book.save("in/d.xlsx")
    score("run", "in", "in/d.xlsx", *TO_FOLDER, f"--format={written}")
    for stem in "abcd":
        score("run", f"out/{stem}.{written}", "--text=text", "--prefix=new_", "-o", f"{stem}.csv")
        assert Path(f"{stem}.csv").read_text().splitlines()[1].startswith("ui,bug,Great,")


def test_repeated_names_are_numbered_apart_from_all_others():
    assert distinct_names(["a", "A_1", "a", "b"]) == ["a_2", "A_1", "a_3", "b"]
    assert distinct_names(["a", "A", "a"]) == ["a_1", "A_2", "a_3"]


@pytest.mark.parametrize(("kind", "written"), [("parquet", "csv"), ("arrow", "parquet")])
def test_files_with_categories_of_their_own_are_converted_and_joined(score, kind, written):
    Path("in").mkdir()
    towns = [f"t{number}" for number in range(300)]
    for start in (0, 100, 200):
        ids = range(start, start + 100)
        frame = pd.DataFrame({"id": ids, "town": pd.Categorical(towns[start : start + 100])})
        frame["text"] = GOOD
        save = frame.to_parquet if kind == "parquet" else frame.to_feather
        save(f"in/{start}.{kind}")
    score("run", "in", *TO_FOLDER, f"--format={written}")
    read = pd.read_csv if written == "csv" else pd.read_parquet
    assert list(pd.concat(map(read, sorted(Path("out").glob("*.*")))).town) == towns

    write("ids.parquet", *({"id": number} for number in range(300)))
    score("run", "ids.parquet", "--join=in", "--on=id", "--keep=town")
    assert list(pd.read_parquet("ids.scored.parquet").town) == towns
