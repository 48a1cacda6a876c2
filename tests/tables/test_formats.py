import bz2
import csv
import datetime
import gzip
import json
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import openpyxl
import openpyxl.utils.escape
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import scorer
from scorer.tables.xlsx import writer as workbook

CELLS = st.one_of(st.none(), st.text(max_size=9), st.text('a,;"\\\n\r\t \ufeff', max_size=9))
EXTENSIONS = ["parquet", "csv", "tsv", "jsonl", "csv.gz", "jsonl.zst", "csv.bz2"]


@pytest.mark.parametrize("extension", EXTENSIONS)
@settings(max_examples=15)
@given(rows=st.lists(st.tuples(CELLS, CELLS), max_size=8))
def test_generated_tables_round_trip_and_score_the_same(sentiment, extension, rows):
    columns = zip(("note", "text"), zip(("x", "fine"), *rows, strict=True), strict=True)
    table = pa.table({name: pa.array(cells, pa.string()) for name, cells in columns})
    pq.write_table(table, "in.parquet")
    common = {"model": sentiment, "overwrite": True}
    scorer.run("in.parquet", f"a.{extension}", prefix="a_", **common)
    if extension.startswith(("csv", "tsv")):
        common["quotes"] = True
    scorer.run(f"a.{extension}", f"b.{extension}", prefix="b_", **common)
    scorer.run(f"b.{extension}", "out.parquet", **common)
    after = pq.read_table("out.parquet")
    assert after.select(["note", "text"]) == table
    assert after["a_prediction"] == after["b_prediction"] == after["prediction"]
    for found in (after["confidence"], after["a_confidence"].cast(pa.float32())):
        np.testing.assert_allclose(found, sentiment.score(table)["confidence"], atol=1e-5)


def test_typed_values_are_written_as_text_exactly(score):
    row = {
        "text": "fine",
        "id": 2**63 - 1,
        "ratio": 0.1,
        "nan": float("nan"),
        "flag": True,
        "price": Decimal("1.10"),
        "day": datetime.date(2027, 1, 2),
        "tags": ["a", 'b"'],
    }
    pq.write_table(pa.Table.from_pylist([row]), "in.parquet")
    for output in ("out.csv", "out.jsonl", "out.csv.gz"):
        score("run", "in.parquet", "-o", output)
    _, cells = csv.reader(Path("out.csv").read_text().splitlines())
    assert cells[1:8] == [
        str(2**63 - 1),
        "0.1",
        "nan",
        "true",
        "1.10",
        "2027-01-02",
        '["a","b\\""]',
    ]
    found = json.loads(Path("out.jsonl").read_text())
    assert (
        found.items() >= {"id": 2**63 - 1, "nan": None, "day": "2027-01-02", "flag": True}.items()
    )
    assert (found["tags"], found["price"]) == (row["tags"], 1.1)
    assert pd.read_csv("out.csv.gz").equals(pd.read_csv("out.csv"))


@pytest.mark.parametrize("suffix", ["gz", "zst", "bz2"])
@pytest.mark.parametrize("kind", ["csv", "jsonl", "json"])
def test_output_that_is_compressed_batch_by_batch_is_read_whole(score, kind, suffix):
    rows = 70_000
    Path("in.json").write_text(json.dumps([{"id": at, "text": "good"} for at in range(rows)]))
    packed = f"out.{kind}.{suffix}"
    for output in (f"out.{kind}", packed):
        score("run", "in.json", "-o", output, "--threads", 2)
    expected = Path(f"out.{kind}").read_bytes()
    assert pa.input_stream(packed).read() == expected
    if library := {"gz": gzip, "bz2": bz2}.get(suffix):
        assert library.decompress(Path(packed).read_bytes()) == expected
    if suffix != "bz2":
        assert duckdb.sql(f"select count(distinct id) from '{packed}'").fetchall() == [(rows,)]


def test_compressed_output_with_no_rows_is_still_valid(score):
    pq.write_table(pa.table({"text": pa.array([], pa.string())}), "in.parquet")
    score("run", "in.parquet", "-o", "out.jsonl.gz")
    assert Path("out.jsonl.gz").read_bytes().startswith(b"\x1f\x8b")
    assert gzip.decompress(Path("out.jsonl.gz").read_bytes()) == b""


def test_a_workbook_holds_text_as_text(score):
    texts = ["=1+1", "{=SUM(A1)}", "http://a.b", "007", "<r><t>x</t></r>", "+great"]
    pq.write_table(pa.table({"=text": texts, "id": [2**60, 1, 2, 3, 4, 5]}), "in.parquet")
    score("run", "in.parquet", "-o", "out.xlsx")
    first, ids, _, confidence = openpyxl.load_workbook("out.xlsx").active.columns
    assert [(cell.value, cell.data_type) for cell in first] == [(t, "s") for t in ["=text", *texts]]
    assert [cell.value for cell in ids[1:3]] == [str(2**60), 1]
    assert 0.5 <= confidence[-1].value <= 1


def test_a_workbook_is_read_back_with_the_same_values(score):
    texts = ["great", " a & <b> ", "two\r\nlines\x01", "_x000D_x0041\x02", "\ufffe😀", None]
    table = pa.table(
        {
            "text": texts,
            "ratio": [0.1 + 0.2, 1e-7, -2.5e300, None, 0.0, 1.0],
            "flag": [True, False, None, True, True, True],
            "id": [1 - 10**15, None, 2, 3, 4, 5],
        }
    )
    pq.write_table(table, "in.parquet", row_group_size=4)
    score("run", "in.parquet", "-o", "out.xlsx")
    sheet = openpyxl.load_workbook("out.xlsx", read_only=True).active
    assert sheet.calculate_dimension() == "A1:F7"
    _, *rows = sheet.values
    assert [row[0] and openpyxl.utils.escape.unescape(row[0]) for row in rows] == texts
    score("run", "out.xlsx", "-o", "back.parquet", "--prefix", "again_")
    typed = ["ratio", "flag", "id"]
    assert pq.read_table("back.parquet", columns=typed) == table.select(typed)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", gzip.compress(b"text\ngreat\n"), "end its name in .gz"),
        ("a.jsonl", gzip.compress(b'{"text": "great"}'), "end its name in .gz"),
        ("a.csv", b"PK\x03\x04\xff", "end its name in .xlsx or .zip"),
        ("a.xls", b"\xd0\xcf\x11\xe0", "save it as .xlsx"),
        ("a.csv", b'id, text\n1, "great, lovely"\n', "remove the space before any quote"),
        ("a.json", b'{\n "rows": []\n}', "save the rows as one array of objects"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_for_its_real_cause(score, name, content, message):
    Path(name).write_bytes(content)
    assert message in score("run", name, "--text", "text", code=1).err


def test_a_workbook_refuses_what_excel_cannot_hold(score, monkeypatch):
    pq.write_table(pa.table({"id": [1, 2], "text": ["fine", "long " * 7000]}), "in.parquet")
    assert "Row 2 of 'text'" in score("run", "in.parquet", "-o", "out.xlsx", code=1).err
    monkeypatch.setattr(workbook, "MAX_ROWS", 2)
    assert "rows" in score("run", "in.parquet", "-o", "out.xlsx", "--keep", "id", code=1).err
    assert not Path("out.xlsx").exists()


def test_a_pipe_in_and_out(program):
    done = program("run", "-", input=b"id,text\n1,great\n")
    assert done.stdout.startswith(b"id,text,prediction,confidence\n1,great,pos,")
    assert b"Scored 1 row" in done.stderr
    done = program("run", "-", "--format", "parquet", input=b'{"text": "awful"}\n')
    done = program("run", "-", "--format", "jsonl", "--prefix", "x", input=done.stdout)
    assert json.loads(done.stdout)["xprediction"] == "neg"
    assert list(Path().iterdir()) == []
