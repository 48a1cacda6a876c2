import csv
import datetime
import json
from pathlib import Path

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scorer

COLUMNS = "--text=text", "--label=label", "--set=search=false"
QUICK = {"text": "text", "label": "label", "settings": {"search": False}}
FLIPPED = [10, 51, 120]


@pytest.fixture
def rows(data):
    found = data.invent(200).to_pylist()
    for row in FLIPPED:
        found[row]["label"] = "bad" if found[row]["label"] == "good" else "good"
    return found


def write_csv(name, rows, **dialect):
    with Path(name).open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)


def test_wrong_labels_come_first_and_every_row_is_kept(score, rows):
    rows[0]["text"], rows[1]["label"], rows[2]["label"] = "", "", "goood"
    rows = [row | {"id": f"{row['id']:04}"} for row in rows]
    write_csv("in.csv", rows, delimiter=";")
    Path("in.csv").chmod(0o600)
    score("audit", "in.csv", "--text=text", "--label=label", "-o", "out.csv")
    found = list(csv.DictReader(Path("out.csv").read_text().splitlines(), delimiter=";"))
    assert sorted(int(row["id"]) for row in found[:4]) == [2, *FLIPPED]
    for row in found[:4]:
        assert row["suggested_label"] == ["good", "bad"][int(row["id"]) % 2]
        assert float(row["suggested_probability"]) > 0.8
    assert [(row["id"], row["suspicion"]) for row in found[-2:]] == [("0000", ""), ("0001", "")]
    kept = [{name: row[name] for name in rows[0]} for row in found]
    assert sorted(kept, key=lambda row: row["id"]) == rows
    assert Path("out.csv").stat().st_mode & 0o777 == 0o600


def test_copies_of_a_wrong_label_do_not_vouch_for_each_other(rows):
    copies = [{"id": -1, "text": "Superb zq1 zq2" + " " * n, "label": "bad"} for n in range(6)]
    found = scorer.audit(pa.Table.from_pylist(rows + copies), **QUICK).to_pylist()
    assert {row["suggested_label"] for row in found if row["id"] == -1} == {"good"}


@pytest.mark.parametrize("output", ["out.parquet", "out.jsonl", "out.xlsx"])
def test_files_of_several_formats_become_one_list(score, rows, output):
    Path("in/day=1").mkdir(parents=True)
    first = [row | {"tags": ["a"]} for row in rows[:100]]
    pq.write_table(pa.Table.from_pylist(first), "in/day=1/a.parquet")
    write_csv("in/b.csv", rows[100:])
    score("audit", "in", *COLUMNS, "-o", output)
    if output == "out.parquet":
        found = pq.read_table(output).to_pylist()
    elif output == "out.jsonl":
        found = list(map(json.loads, Path(output).read_text().splitlines()))
    else:
        header, *cells = openpyxl.load_workbook(output).active.values
        found = [dict(zip(header, row, strict=True)) for row in cells]
    top = {int(row["id"]): (row["day"], bool(row["tags"])) for row in found[:3]}
    assert (len(found), top) == (200, {10: ("1", True), 51: ("1", True), 120: (None, False)})


def test_json_values_stay_as_they_were(rows):
    rows = [row | {"id": row["id"] or "first", "size": [1, 2.5][row["id"] % 2]} for row in rows]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    scorer.audit("in.jsonl", "out.jsonl", **QUICK)
    found = map(json.loads, Path("out.jsonl").read_text().splitlines())
    kept = [json.dumps({name: row[name] for name in rows[0]}) for row in found]
    assert sorted(kept) == sorted(map(json.dumps, rows))


def test_a_folder_of_texts_names_the_file(rows):
    for row in rows:
        Path("in", row["label"]).mkdir(parents=True, exist_ok=True)
        Path("in", row["label"], f"{row['id']}.txt").write_text(row["text"])
    found = scorer.audit("in", settings={"search": False})["file"].to_pylist()
    assert sorted(found[:3]) == ["in/bad/10.txt", "in/bad/120.txt", "in/good/51.txt"]


@pytest.mark.parametrize("meanings", [{"good": ["a", "b"], "bad": []}, {"good": 4.5, "bad": 1.5}])
def test_lists_and_numbers_are_audited_too(rows, meanings):
    table = pl.DataFrame([row | {"label": meanings[row["label"]]} for row in rows])
    found = scorer.audit(table, **QUICK).to_pylist()[:3]
    assert sorted(row["id"] for row in found) == FLIPPED
    [suggested] = [row["suggested_label"] for row in found if row["id"] == 51]
    assert suggested == pytest.approx(meanings["bad"], abs=0.7)


def test_nothing_is_replaced_or_clashes_in_silence(score, rows):
    Path("in").mkdir()
    write_csv("in/a.csv", [row | {"suspicion": 0} for row in rows])
    Path("edited.csv").write_text("mine")
    command = "audit", "in/a.csv", *COLUMNS, "-o"
    assert "replace the input" in score(*command, "in/a.csv", "--overwrite", code=1).err
    assert "--overwrite" in score(*command, "edited.csv", code=1).err
    assert "--prefix" in score(*command, "edited.csv", "--overwrite", code=1).err
    assert "outside" in score("audit", "in", *COLUMNS, "-o", "in/out.csv", code=2).err
    assert Path("edited.csv").read_text() == "mine"
    score(*command, "edited.csv", "--overwrite", "--prefix=new_")
    assert Path("edited.csv").read_text().startswith("id,text,label,suspicion,new_suggested_label")


@pytest.mark.parametrize(("own", "joined"), [("text", "label"), ("label", "text")])
def test_a_joined_text_or_label_is_shown_beside_the_suggestion(score, rows, own, joined):
    table = pa.Table.from_pylist(rows)
    pq.write_table(table.select(["id", own]), "in.parquet")
    pq.write_table(table.select(["id", joined])[1:], "more.parquet")
    score("audit", "in.parquet", *COLUMNS, "--join=more.parquet", "--on=id", "-o", "out.jsonl")
    found = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    suspects = sorted(found[:3], key=lambda row: row["id"])
    assert [{name: row[name] for name in rows[0]} for row in suspects] == [rows[k] for k in FLIPPED]
    assert (found[-1]["id"], found[-1][joined]) == (0, None)


def test_a_url_is_not_taken_for_a_local_folder(score):
    done = score("audit", "in.csv", *COLUMNS, "-o", "store://bucket/out.csv", code=2)
    assert "local file" in done.err
    assert not list(Path().iterdir())


@pytest.mark.parametrize("output", ["out.csv", "out.tsv", "out.xlsx"])
def test_a_formula_stays_text_in_a_spreadsheet(rows, output):
    labels = {"good": "=good", "bad": "@bad"}
    extra = {"=SUM(A1)": "=1+1", "change": "-5"}
    table = pa.Table.from_pylist([row | {"label": labels[row["label"]]} | extra for row in rows])
    returned = scorer.audit(table, output, **QUICK)
    assert set(returned["=SUM(A1)"].to_pylist()) == {"=1+1"}
    if output == "out.xlsx":
        cells = [cell for row in openpyxl.load_workbook(output).active.rows for cell in row]
        assert "f" not in {cell.data_type for cell in cells}
        assert "=1+1" in {cell.value for cell in cells}
        return
    delimiter = "," if output == "out.csv" else "\t"
    first, *_ = csv.DictReader(Path(output).read_text().splitlines(), delimiter=delimiter)
    assert (first["'=SUM(A1)"], first["change"]) == ("'=1+1", "-5")
    assert {first["label"], first["suggested_label"]} == {"'=good", "'@bad"}


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("output", ["out.parquet", "out.csv"])
def test_parts_may_have_categories_of_their_own(rows, output, ordered):
    Path("in").mkdir()
    for part in (0, 1):
        frame = pd.DataFrame(rows[100 * part : 100 * part + 100])
        frame["town"] = pd.Categorical([f"town {key}" for key in frame["id"]], ordered=ordered)
        frame.to_parquet(f"in/{part}.parquet")
    scorer.audit("in", output, **QUICK)
    found = pd.read_parquet(output) if output == "out.parquet" else pd.read_csv(output)
    assert sorted(found["id"]) == list(range(200))
    assert list(found["town"]) == [f"town {key}" for key in found["id"]]


def test_a_column_of_mixed_objects_keeps_their_text(rows):
    frame = pd.DataFrame(rows).assign(closed=[datetime.date(2020, 1, 2), "not yet", None, 5] * 50)
    found = scorer.audit(frame, **QUICK).sort_by("id")["closed"].to_pylist()
    assert found == ["2020-01-02", "not yet", None, "5"] * 50


def test_an_empty_part_changes_no_type(rows):
    Path("in").mkdir()
    Path("in/a.csv").write_text("")
    pq.write_table(pa.Table.from_pylist(rows), "in/b.parquet")
    found = scorer.audit("in", **QUICK)
    assert found["id"].type == pa.int64()
    assert sorted(found["id"].to_pylist()[:3]) == FLIPPED


def test_rows_that_are_judged_in_blocks_keep_their_own_suggestions(rows, monkeypatch):
    monkeypatch.setattr("scorer.train.audit.suspects.BLOCK_SCORES", 120)
    rows[0]["text"] = ""
    found = scorer.audit(pa.Table.from_pylist(rows), **QUICK).to_pylist()
    assert sorted(row["id"] for row in found[:3]) == FLIPPED
    assert all(row["suggested_label"] != row["label"] for row in found[:3])
    assert all(row["suggested_label"] == row["label"] for row in found[3:-1])
    assert (found[-1]["id"], found[-1]["suggested_label"]) == (0, None)
