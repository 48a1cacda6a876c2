import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

EARLY = '{"id": 1, "text": "great", "day": "2027-01-02", "size": 1}'
LATE = [
    '{"text": "awful", "id": 12345678901234567890123, "size": 1.5, "tags": ["a", 1.10]}',
    '{"id": "A7", "text": 42, "day": null, "flag": true}',
    "{ }",
    '{"text": "half \\ud83d pair"}',
]


@pytest.fixture(autouse=True)
def changing_file(in_scratch_folder):
    Path("in.jsonl").write_bytes(
        "\r\n".join(["\ufeff" + EARLY] + [EARLY] * 39_999 + ["", *LATE]).encode()
    )


def test_each_line_comes_out_as_it_went_in_with_the_results_added(score):
    score("run", "in.jsonl")
    lines = Path("in.scored.jsonl").read_text().splitlines()
    assert len(lines) == 40_004
    for line, original in zip(lines[-5:], [EARLY, *LATE], strict=True):
        assert line.startswith(original[:-1])
        assert list(json.loads(line)) == [*json.loads(original), "prediction", "confidence"]
    assert [json.loads(line)["prediction"] for line in lines[-5:-3]] == ["pos", "neg"]


def test_keys_and_types_that_change_late_lose_nothing(score):
    score("run", "in.jsonl", "-o", "out.parquet")
    table = pq.read_table("out.parquet")[-5:]
    assert table["id"].to_pylist() == ["1", "12345678901234567890123", "A7", None, None]
    assert table["day"].to_pylist() == ["2027-01-02", None, None, None, None]
    assert (table["size"].type, table["flag"].type) == (pa.float64(), pa.bool_())
    assert table["tags"][1].as_py() == '["a",1.10]'
    score("run", "in.jsonl", "-o", "out.jsonl", "--keep", "id", "--keep", "tags")
    rows = map(json.loads, Path("out.jsonl").read_text().splitlines()[-5:-2])
    expected = [(1, None), (12345678901234567890123, ["a", 1.1]), ("A7", None)]
    assert [(row["id"], row["tags"]) for row in rows] == expected


@pytest.mark.parametrize("bad", ['{"text": "cut', "[1]", '{"a": 1} {"b": 2}', '{"text": oops}'])
def test_a_malformed_line_stops_the_run_or_is_collected(score, bad):
    Path("in.jsonl").write_text(f"{EARLY}\n\n{bad}\n{EARLY}\n")
    assert "line 3: the row is not a JSON object" in score("run", "in.jsonl", code=1).err
    for output in ("out.jsonl", "out.csv"):
        assert (
            score("run", "in.jsonl", "-o", output, "--bad-rows", "bad", "--json").json["rows"] == 2
        )
        assert Path("bad").read_text() == bad + "\n"
        Path("bad").unlink()


@pytest.mark.parametrize("member", ['"confidence": 0.5', '"prediction": null', '"Prediction": 1'])
def test_a_name_clash_is_found_in_any_row(score, member):
    with Path("in.jsonl").open("a") as file:
        file.write(f'\n{{"text": "fine", {member}}}')
    assert "--prefix" in score("run", "in.jsonl", code=1).err
    assert "--prefix" in score("run", "in.jsonl", "-o", "out.csv", code=1).err
    score("run", "in.jsonl", "--prefix", "model_")


def test_nan_is_no_text(score, trained):
    Path("in.jsonl").write_text('{"text": NaN}\n{"text": "NaN"}\n')
    pq.write_table(pa.table({"text": [float("nan"), 1.5]}), "in.parquet")
    for name in ("in.jsonl", "in.parquet"):
        assert score("run", name, "-m", trained(), "--json").json["unscored"]["blank"] == 1


def test_broken_lines_that_add_up_to_whole_objects_shift_no_result(score):
    bad = ['{"text": "superb"} {"text": "superb"}', '{"a": {"b": 1}', ', "c": {}}']
    Path("in.jsonl").write_text("\n".join([bad[0], '{"text": "awful"}', *bad[1:], EARLY]))
    score("run", "in.jsonl", "--bad-rows", "bad")
    rows = map(json.loads, Path("in.scored.jsonl").read_text().splitlines())
    assert [(row["text"], row["prediction"]) for row in rows] == [
        ("awful", "neg"),
        ("great", "pos"),
    ]
    assert Path("bad").read_text().splitlines() == bad


@pytest.mark.parametrize("output", ["out.jsonl", "out.csv", "out.parquet"])
@pytest.mark.parametrize("text", ['{"0": "great", "1": "awful"}', '["great"]'])
def test_an_object_or_list_is_not_scored_as_text(score, text, output):
    Path("in.jsonl").write_text(f'{EARLY}\n{{"text": {text}}}\n')
    assert "JSON object or list" in score("run", "in.jsonl", "-o", output, code=1).err


@pytest.mark.parametrize("output", ["out.jsonl", "out.csv", "out.parquet", "out.xlsx"])
def test_a_batch_with_no_good_line_adds_no_row(score, output):
    Path("in.jsonl").write_text(f"{EARLY}\n" + "\n" * 70_000 + f"oops\n{EARLY}\n")
    summary = score("run", "in.jsonl", "-o", output, "--bad-rows", "bad", "--json").json
    assert (summary["rows"], summary["bad_rows"]) == (2, 1)


def test_nesting_may_have_any_depth(score):
    deep = "[" * 100_000 + "]" * 100_000
    Path("in.jsonl").write_text(f'{{"text": "great", "deep": {deep}}}\n')
    score("run", "in.jsonl", "-o", "out.parquet")
    assert pq.read_table("out.parquet")["deep"].to_pylist() == [deep]


def test_distinct_keys_are_refused_only_as_columns(score):
    rows = [json.dumps({"text": "great", f"user{at}": at}) for at in range(2000)]
    Path("in.jsonl").write_text("\n".join(rows))
    assert "2,001 distinct keys" in score("run", "in.jsonl", "-o", "out.csv", code=1).err
    assert score("run", "in.jsonl", "--json").json["rows"] == 2000
    score("run", "in.jsonl", "-o", "out.parquet", "--keep", "user1999")
    assert pq.read_table("out.parquet")["user1999"].to_pylist() == [None] * 1999 + [1999]
