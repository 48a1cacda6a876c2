import gzip
import json
import os
import zipfile
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scorer
from scorer.tables import archive

GOOD, BAD = "A great film, I loved it", "A terrible film, I hated it"
TO_FOLDER = ("-m", "sentiment", "-o", "out")


def write(name, content=""):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict):
        pq.write_table(pa.table(content), name)
    elif isinstance(content, list):
        Path(name).write_text("".join(json.dumps(row) + "\n" for row in content))
    else:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def rows(name, *columns):
    return list(zip(*pq.read_table(name, columns=list(columns)).to_pydict().values(), strict=True))


def outputs():
    return sorted(path.relative_to("out").as_posix() for path in Path("out").rglob("[!_]*.*"))


@pytest.mark.parametrize("own_column", [False, True])
def test_every_engine_reads_a_kept_partition_key_once(score, own_column):
    for number, day in enumerate(["mon", "t%2Fu"]):
        extra = {"day": [day.replace("%2F", "/")]} if own_column else {}
        write(f"in/day={day}/a.parquet", {"id": [number], "text": [GOOD], **extra})
    score("run", "in", *TO_FOLDER, "--keep=id", "--keep=day")
    assert pq.read_schema("out/day=mon/a.parquet").names == ["id", "prediction", "confidence"]
    assert list(pd.read_parquet("out").day) == ["mon", "t/u"]
    pattern = "out/*/*.parquet"
    assert list(pl.read_parquet(pattern, hive_partitioning=True)["day"]) == ["mon", "t/u"]
    assert duckdb.sql(f"select day from '{pattern}' order by id").fetchall() == [("mon",), ("t/u",)]


def test_a_column_that_differs_from_its_folder_is_not_lost(score):
    write("in/day=mon/a.csv", f'day,text\nmon,"{GOOD}"\nsun,"{BAD}"\n')
    assert "differs from the folder" in score("run", "in", *TO_FOLDER, "--format=parquet").err
    assert pq.ParquetFile("out/day=mon/a.parquet").read()["day"].to_pylist() == ["mon", "sun"]


def test_a_partition_key_is_written_where_no_folder_holds_it(score):
    name = "in/day=007/team=__HIVE_DEFAULT_PARTITION__/a.parquet"
    write(name, {"id": [1], "text": [GOOD]})
    score("run", name, "-o", "one.parquet", "--keep=Day", "--keep=id", "--keep=team")
    assert rows("one.parquet", "day", "id", "team", "prediction") == [("007", 1, None, "pos")]
    score("run", "in", *TO_FOLDER, "--keep=day", "--format=csv")
    assert Path("out", outputs()[0]).read_text().startswith("day,prediction,confidence\n007,pos,")


def test_a_partition_key_can_be_the_text_but_not_a_result(score):
    write("in/prediction=A great film/a.parquet", {"id": [1, 2]})
    assert "--prefix" in score("run", "in", *TO_FOLDER, "--text=prediction", code=1).err
    score("run", "in", *TO_FOLDER, "--text=prediction", "--prefix=new_")
    assert rows("out", "id", "new_prediction") == [(1, "pos"), (2, "pos")]


def test_parts_without_an_extension_are_told_from_notes(score):
    write("in/000000_0", {"text": [GOOD]})
    write("in/000001_0")
    write("in/5f3a", {"text": [BAD]})
    write("in/README", "Notes on this folder\n")
    assert "README" in score("run", "in", *TO_FOLDER).err
    assert outputs() == ["000000_0.parquet", "000001_0.parquet", "5f3a.parquet"]
    assert rows("out", "text", "prediction") == [(GOOD, "pos"), (BAD, "neg")]

    write("text/part-00000.gz", gzip.compress(json.dumps({"text": BAD}).encode()))
    score("run", "text", "-m", "sentiment", "-o", "lines")
    line = gzip.decompress(Path("lines/part-00000.jsonl.gz").read_bytes())
    assert json.loads(line)["prediction"] == "neg"


@pytest.mark.parametrize(("name", "blank"), [("0.csv", b""), ("0.csv.gz", gzip.compress(b""))])
def test_an_empty_part_has_the_header_of_the_others(score, name, blank):
    write(f"in/{name}", blank)
    write("in/1.csv", f"id;review\n1;{GOOD}\n")
    assert score("run", "in", *TO_FOLDER, "--format=csv", "--json").json["rows"] == 1
    assert Path("out/0.csv").read_text() == "id;review;prediction;confidence\n"
    assert "is empty" in score("run", f"in/{name}", code=1).err


@pytest.mark.parametrize("keep", [(), ("--keep=id", "--keep=stars", "--keep=tags")])
def test_converted_parts_share_their_columns_and_types(score, keep):
    write("in/0.json")
    write("in/1.json", [{"id": 1, "text": GOOD, "stars": 5}])
    write("in/2.json", [{"id": None, "text": BAD, "stars": 1.5, "tags": ["a"]}])
    score("run", "in", *TO_FOLDER, "--format=parquet", *keep)
    schemas = [pq.read_schema(f"out/{name}") for name in outputs()]
    assert schemas[0] == schemas[1] == schemas[2]
    assert schemas[0].field("id").type == pa.int64()
    assert rows("out", "id", "stars", "tags") == [(1, 5.0, None), (None, 1.5, '["a"]')]


def test_csv_and_json_parts_share_a_schema_and_a_bad_part_fails_alone(score):
    write("in/0.csv", f'text,id,tags\n"{GOOD}",007,x\n')
    write("in/1.jsonl", [{"id": 8, "text": BAD, "tags": [1], "new": True}])
    write("in/2.csv", "id,other\n1,2\n")
    write("in/3.csv.gz", "not gzip")
    done = score("run", "in", *TO_FOLDER, "--format=parquet", "--text=text", code=1)
    assert "2.csv has no column 'text'" in done.err
    assert "2 of 4 files" in done.err
    assert rows("out", "id", "tags", "new") == [("007", '"x"', None), ("8", "[1]", True)]


NESTED = [
    {"id": 1, "review": {"a.b": BAD, "inner": {"body": GOOD, "stars": 5}}},
    {"id": 2, "review": None},
    {"id": 3, "review": {"a.b": GOOD, "inner": {"body": f'"{BAD}"\n', "stars": None}}},
]


@pytest.mark.parametrize("name", ["in.parquet", "in.jsonl"])
def test_a_dotted_name_reaches_a_nested_field(score, name):
    write(name, pa.Table.from_pylist(NESTED).to_pydict() if name == "in.parquet" else NESTED)
    score("run", name, "--text=review.inner.body", "-o", "all.parquet")
    assert pq.read_schema("all.parquet").names == ["id", "review", "prediction", "confidence"]
    assert rows("all.parquet", "prediction") == [("pos",), (None,), ("neg",)]
    score("run", name, "--text=review.inner.body", "--keep=review.inner.stars", "-o", "few.jsonl")
    lines = map(json.loads, Path("few.jsonl").read_text().splitlines())
    assert [line["review.inner.stars"] for line in lines] == [5, None, None]
    assert "no column 'review.bdy'" in score("run", name, "--text=review.bdy", code=1).err
    assert "not text" in score("run", name, "--text=review.inner", code=1).err


def test_a_json_array_keeps_its_values_and_its_shape(score):
    text = f'\ufeff[\r\n {{"id": {2**70},\r\n  "text": "{GOOD}", "x": NaN}},\n{{"text": "{BAD}"}}]'
    write("in.json", text)
    score("run", "in.json")
    first, second = json.loads(Path("in.scored.json").read_text())
    assert (first["id"], first["prediction"], second["prediction"]) == (2**70, "pos", "neg")
    score("run", "in.json", "-o", "out.jsonl", "--keep=text")
    assert len(Path("out.jsonl").read_text().splitlines()) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"text": "a"},\n{"text": "b"', "line 2: the JSON array is not valid"),
        ('[{"text": "a"}] [{"text": "b"}]', "more follows its closing bracket"),
        ('[{"text": "a"}, 7]', "item 2: the row is not a JSON object"),
        ('[{"text": "a"},\n{"text": "b",\n{"text": "c"}\n]', "line 2: the JSON array is not valid"),
        ('[\n{"text": "a},\n{"text": "b"}]', "line 2: the JSON array is not valid"),
        ('[{"text": "a"}}]', "a brace closes nothing"),
        ('[{"text": "a", "id": 1\n2}]', "item 1: the row is not a JSON object (Expecting ','"),
    ],
)
def test_a_faulty_json_array_is_refused(score, text, message):
    write("in.json", text)
    assert message in score("run", "in.json", code=1).err


def test_a_json_array_is_read_under_the_name_of_json_lines(score):
    write("in.jsonl", json.dumps([{"text": GOOD}, {"text": BAD}], indent=1))
    score("run", "in.jsonl")
    lines = Path("in.scored.jsonl").read_text().splitlines()
    assert [json.loads(line)["prediction"] for line in lines] == ["pos", "neg"]


def zipped(name, members):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as file:
        for member, content in members.items():
            file.writestr(member, content)


def test_a_zip_of_one_file_is_that_file(score):
    zipped("a.zip", {"x/data.tsv": f"id\ttext\n1\t{GOOD}\n", "__MACOSX/x/._data.tsv": "?"})
    score("run", "a.zip")
    assert f"1\t{GOOD}\tpos\t" in Path("a.scored.tsv").read_text()
    write("b.parquet", {"text": [BAD]})
    zipped("c.parquet.zip", {"b.parquet": Path("b.parquet").read_bytes()})
    score("run", "c.parquet.zip")
    assert rows("c.scored.parquet", "text", "prediction") == [(BAD, "neg")]


def test_other_zips_are_refused(score, monkeypatch):
    zipped("two.csv.zip", {"a.csv": "text\na\n", "b.csv": "text\nb\n"})
    assert "holds 2 files" in score("run", "two.csv.zip", code=1).err
    write("cut.csv.zip", Path("two.csv.zip").read_bytes()[:50])
    assert "cannot be unzipped" in score("run", "cut.csv.zip", code=1).err
    monkeypatch.setattr(archive, "MAX_WHOLE_BYTES", 2**20)
    zipped("bomb.zip", {"a.csv": "text\n" + "a\n" * 2**20})
    assert "expands more than 200 times" in score("run", "bomb.zip", code=1).err


@pytest.mark.parametrize(
    "option", ["--delimiter=;", "--no-header", "--quotes", "--encoding=cp1252"]
)
def test_an_option_that_describes_no_input_is_refused(score, option):
    write("in.parquet", {"text": [GOOD]})
    assert option.partition("=")[0] in score("run", "in.parquet", option, code=2).err


def test_an_option_may_describe_only_the_joined_file(score):
    write("in.parquet", {"id": [1]})
    write("texts.csv", f"id;text\n1;{GOOD}\n")
    score("run", "in.parquet", "--join=texts.csv", "--on=id", "--delimiter=;")
    assert rows("in.scored.parquet", "prediction") == [("pos",)]


def test_a_joined_folder_is_one_table_and_any_change_in_it_counts(score):
    write("in.parquet", {"id": [2, 1]})
    write("texts/shop=a/0.csv", f"id;text\n1;{GOOD}\n")
    write("texts/shop=b/0.parquet", {"id": [2], "text": [BAD]})
    run = ("run", "in.parquet", "--join=texts", "--on=id", "--keep=shop")
    score(*run)
    assert rows("in.scored.parquet", "shop", "prediction") == [("b", "neg"), ("a", "pos")]
    write("texts/shop=a/0.csv", f"id;text\n1;{BAD}\n")
    score(*run)
    assert rows("in.scored.parquet", "prediction") == [("neg",), ("neg",)]


@pytest.mark.parametrize("name", ["part-00001.gz", "000001_0", "export.zip", "latest", "p.csv"])
def test_a_part_that_cannot_be_opened_fails_alone(score, name):
    write("in/a.csv", f'text\n"{GOOD}"\n')
    inputs = ("in", f"in/{name}") if name == "export.zip" else ("in",)
    score("run", "in", *TO_FOLDER)
    write("in/b.csv", f'text\n"{BAD}"\n')
    if name == "latest":
        Path("in/latest").symlink_to("nowhere")
    elif name == "p.csv":
        os.mkfifo("in/p.csv")
    else:
        write(f"in/{name}", "ORC\n")
    summary = score("run", *inputs, *TO_FOLDER, "--json", code=1).json
    assert summary["files"] == {"scored": 1, "skipped": 1, "failed": 1, "gated": 0}
    assert name in summary["problems"][0]["problem"]
    assert not Path("out/_SUCCESS").exists()


def test_a_wider_type_in_a_later_part_rewrites_the_earlier_outputs(score):
    def run(*inputs):
        files = score("run", *inputs, *TO_FOLDER, "--format=parquet", "--json").json["files"]
        return files["scored"], files["skipped"]

    write("in/1.json", [{"text": GOOD, "stars": 5}])
    run("in")
    write("in/2.json", [{"text": GOOD, "stars": 4}])
    assert run("in") == (1, 1)
    write("in/3.json", [{"text": BAD, "stars": 1.5}])
    assert run("in") == (3, 0)
    assert rows("out", "stars") == [(5.0,), (4.0,), (1.5,)]
    assert run("in") == (0, 3)

    # A run that is given only the new file leaves what a killed run would.
    write("in/4.json", [{"text": BAD, "stars": 2, "tag": "late"}])
    assert run("in/4*") == (1, 0)
    assert run("in") == (4, 0)
    assert rows("out", "stars", "tag") == [(5.0, None), (4.0, None), (1.5, None), (2.0, "late")]
    assert Path("out/_SUCCESS").exists()


def test_python_refuses_a_reading_option_that_describes_no_input():
    write("in.parquet", {"text": [GOOD]})
    with pytest.raises(scorer.ScoreError, match="`delimiter` describes a CSV file"):
        scorer.run("in.parquet", delimiter=";")
    assert scorer.run("in.parquet", delimiter=None, header=True).rows == 1


def test_a_renamed_partition_of_the_joined_folder_is_a_change(score):
    write("in.parquet", {"id": [1], "text": [GOOD]})
    write("teams/team=red/a.parquet", {"id": [1]})
    command = ("run", "in.parquet", "--text=text", "--join=teams", "--on=id", "--keep=team")
    score(*command)
    Path("teams/team=red").rename("teams/team=blue")
    score(*command)
    assert rows("in.scored.parquet", "team") == [("blue",)]


def test_parts_that_spell_a_kept_name_differently_stay_up_to_date(score):
    write("in/a.csv", f'id,text\n1,"{GOOD}"\n')
    write("in/b.csv", f'ID,text\n2,"{BAD}"\n')
    command = ("run", "in", *TO_FOLDER, "--format=parquet", "--keep=id", "--json")
    score(*command)
    assert score(*command).json["files"]["skipped"] == 2
