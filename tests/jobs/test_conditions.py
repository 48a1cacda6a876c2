"""`--where` and `--rejects`."""

import json
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import deltalake
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scorer
from scorer.jobs.conditions import Condition
from scorer.model.scorers import Scorer

GOOD, BAD = "a lovely warm film", "a dull and awful mess"
POSITIVE = {"where": "pos>=0.5"}
BOTH = {**POSITIVE, "rejects": "rej"}


@pytest.fixture
def reviews(in_scratch_folder, data):
    """Rows of which some have no text."""
    frame = data.invent(300).to_pandas()[["id", "text"]]
    frame.loc[::50, "text"] = None
    frame.to_parquet("in.parquet", row_group_size=70, index=False)
    return frame


@pytest.fixture
def mixed(run):
    """Make the folder `in` hold good films with odd ids, and bad ones with even ids."""

    def write(name, *ids):
        rows = "".join(f"{n},{GOOD if n % 2 else BAD}\n" for n in ids)
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(f"id,text\n{rows}")

    write("in/dt=1/a.csv", 1, 2)
    write("in/dt=2/a.csv", 3, 4)
    return write


def markers():
    return [folder for folder in ("out", "rej") if Path(folder, "_SUCCESS").exists()]


def read(name):
    read_excel = partial(pd.read_excel, engine="openpyxl")
    readers = {"parquet": pd.read_parquet, "csv": pd.read_csv, "xlsx": read_excel}
    kind = name.split(".")[1]
    return readers[kind](name) if kind in readers else pd.read_json(name, lines=kind == "jsonl")


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        (" lid:en >= 0.65", ("lid:en", ">=", 0.65)),
        (">50K<5%", (">50K", "<", 0.05)),
        ("<=50K>1e-3", ("<=50K", ">", 0.001)),
        ("price<=-2", ("price", "<=", -2)),
    ],
)
def test_the_last_sign_is_the_comparison(text, parts):
    assert Condition.parse(text)[1:] == parts


@pytest.mark.parametrize(
    ("options", "code", "words"),
    [
        ("--where=pos", 2, "in quotes"),
        ("--where=", 2, "in quotes"),
        ("--where=pos=0.5", 2, "one of >="),
        ("--where=pos>nan", 2, "a number"),
        ("--where=pos>65", 2, "from 0 to 1"),
        ("--where=nice>0.5", 1, "'sentiment:pos'"),
        ("--where=sentiment>0.5", 1, "'sentiment:pos'"),
        ("--where=pos>0.5 -m b=sentiment", 2, "'sentiment:pos', 'b:pos'"),
        ("--rejects=rej", 2, "add --where"),
        ("--where=pos>0.5 --rejects=", 2, "is empty"),
        ("--where=pos>0.5 --rejects=out", 2, "overlap"),
        ("--where=pos>0.5 --rejects=out/rej", 2, "overlap"),
        ("--where=pos>0.5 --rejects=in/rej", 2, "put --rejects outside"),
        ("--where=pos>0.5 --rejects=rej.csv", 2, "must name a folder"),
        ("--where=pos>0.5 --rejects=rej --bad-rows=rej/bad.txt", 2, "--bad-rows elsewhere"),
    ],
)
def test_a_mistake_is_one_sentence_and_writes_nothing(score, mixed, options, code, words):
    done = score("run", "in", "-o", "out", "-m", "sentiment", *options.split(), code=code)
    assert words in done.err
    assert len(done.err.splitlines()) == 1
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("rejects", "words"),
    [
        ("./out.csv", "would both go to"),
        ("in/dt=1/a.csv", "would replace the input"),
        ("in/dt=2/a.csv", "not written by score; pass --overwrite to replace it, or change --rej"),
        ("folder/", "must name a file"),
    ],
)
def test_a_file_of_rejects_replaces_nothing_else(score, mixed, rejects, words):
    before = Path("in/dt=2/a.csv").read_text()
    arguments = "run", "in/dt=1/a.csv", "-o", "out.csv", "--where=pos>0.5", "--rejects", rejects
    code = 1 if rejects.startswith("in") else 2
    assert words in score(*arguments, code=code).err
    assert Path("in/dt=2/a.csv").read_text() == before
    assert not Path("out.csv").exists()


@pytest.mark.parametrize(
    ("source", "kept", "rejected"),
    [
        ("parquet", "parquet", "parquet"),
        ("parquet", "xlsx", "jsonl.zst"),
        ("csv.gz", "csv", "parquet"),
        ("jsonl", "parquet", "jsonl"),
        ("json", "json", "csv.bz2"),
        ("xlsx", "csv", "xlsx"),
    ],
)
def test_each_row_is_in_one_output_in_order(
    reviews, sentiment, monkeypatch, source, kept, rejected
):
    monkeypatch.setattr(scorer.Model, "batch_bytes", 300)  # Some batches keep no row, or all.
    reviews.to_csv("in.csv.gz", index=False)
    reviews.to_json("in.jsonl", orient="records", lines=True)
    reviews.to_json("in.json", orient="records")
    reviews.to_excel("in.xlsx", index=False)
    where = ["pos>=0.4", "neg>0.05"]
    arguments = f"in.{source}", f"kept.{kept}"
    summary = scorer.run(*arguments, model=sentiment, where=where, rejects=f"rej.{rejected}")

    scores = sentiment.score(reviews["text"], probabilities=True).to_pandas()
    failures = [~(scores["prob_pos"] >= 0.4), ~(scores["prob_neg"] > 0.05)]
    reasons = pd.Series(np.select(failures, where, ""))
    assert reasons.nunique() == 3
    found = read(f"kept.{kept}")
    assert list(found) == ["id", "text", "prediction", "confidence"]
    assert found["id"].tolist() == reviews["id"][reasons == ""].tolist()
    assert np.allclose(found["confidence"], scores["confidence"][reasons == ""])
    with pa.input_stream(f"rej.{rejected}") as stream:
        Path(f"plain.{rejected.split('.')[0]}").write_bytes(stream.read())
    found = read(f"plain.{rejected.split('.')[0]}")
    assert found["id"].astype(int).tolist() == reviews["id"][reasons != ""].tolist()
    assert found["rejected_by"].tolist() == reasons[reasons != ""].tolist()
    assert summary.kept == (reasons == "").sum()
    assert summary.rejected == {condition: (reasons == condition).sum() for condition in where}


def test_text_rows_are_written_as_they_were(run):
    lines = [f'{{ "n": 1.50, "text":"{GOOD} \\u00e9"', f'{{"text": "{BAD}", "x": [1e3]']
    Path("in.jsonl").write_text("".join(f"{line}}}\n" for line in lines))
    run("in.jsonl", "a.jsonl", **POSITIVE, rejects="b.jsonl")
    assert Path("a.jsonl").read_text().startswith(f'{lines[0]},"prediction":"pos"')
    assert Path("b.jsonl").read_text().startswith(f'{lines[1]},"prediction":"neg"')
    Path("in.csv").write_bytes(f'"id";text\r\n"007";{BAD}\r\n"1";"{GOOD}"\r\n'.encode())
    run("in.csv", "a.csv", **POSITIVE)
    assert Path("a.csv").read_bytes().split(b"\r\n")[1].startswith(f'"1";"{GOOD}";pos'.encode())


def test_parquet_of_any_type_is_filtered_and_claims_no_order_by_groups(run):
    words = pa.array([f"a word of some length {n}" for n in range(6)], pa.string_view())
    columns = {
        "id": range(6),
        "text": [GOOD, GOOD, BAD] * 2,
        "view": words,
        "views": pa.ListArray.from_arrays(list(range(7)), words),
        "kind": pa.array(list("abcabc")).dictionary_encode(),
        "pairs": pa.array([[("k", n)] for n in range(6)], pa.map_(pa.string(), pa.int8())),
    }
    table = pa.table(columns)
    pq.write_table(table, "in.parquet", sorting_columns=[pq.SortingColumn(0)])
    run("in.parquet", "a.parquet", **POSITIVE, rejects="b.parquet")
    for name, rows in (("a", [0, 1, 3, 4]), ("b", [2, 5])):
        found = pq.read_table(f"{name}.parquet").select(table.column_names)
        assert found.to_pylist() == [table.to_pylist()[row] for row in rows]
        assert found["view"].type == words.type


def test_a_categorical_column_stores_no_value_of_the_rows_that_went_elsewhere(run):
    def categorical(*values):
        return pa.array(values).dictionary_encode()

    grades = pa.DictionaryArray.from_arrays([2, 0], ["low", "middle", "high"], ordered=True)
    authors = pa.ListArray.from_arrays([0, 1, 2], categorical("ann", "bob"))
    table = pa.table({"text": categorical(GOOD, BAD), "authors": authors, "grade": grades})
    pq.write_table(table, "in.parquet")
    run("in.parquet", "out.parquet", **POSITIVE, rejects="rej.parquet")
    for name, text, author in (("out.parquet", GOOD, "ann"), ("rej.parquet", BAD, "bob")):
        written = pq.read_table(name)
        assert written["text"].chunk(0).dictionary.to_pylist() == [text]
        assert written["authors"].chunk(0).values.dictionary.to_pylist() == [author]
        assert written["grade"].chunk(0).dictionary.to_pylist() == ["low", "middle", "high"]


def test_joined_columns_go_with_their_rows_and_a_row_with_no_match_fails(run):
    Path("in.csv").write_text("id,key\n1,a\n2,b\n3,none\n4,a\n")
    Path("texts.csv").write_text(f"key,text,note\nb,{BAD},second\na,{GOOD},first\n")
    options = {"join": "texts.csv", "on": "key", "keep": ["id", "note"], "prefix": "s_"}
    run("in.csv", "a.csv", where="neg<0.5", rejects="b.csv", **options)
    assert read("a.csv").iloc[:, :3].values.tolist() == [[1, "first", "pos"], [4, "first", "pos"]]
    rejected = read("b.csv")[["id", "note", "s_rejected_by"]].fillna({"note": ""})
    assert rejected.values.tolist() == [[2, "second", "neg<0.5"], [3, "", "neg<0.5"]]


def test_a_kept_json_number_is_not_both_copied_and_converted(run):
    Path("in.jsonl").write_text(json.dumps({"text": GOOD, "x": 1.5}))
    with pytest.raises(scorer.ScoreError, match="the same format"):
        run("in.jsonl", "a.jsonl", **POSITIVE, rejects="b.parquet", keep=["x"])


def test_a_column_that_is_called_rejected_by_is_not_replaced(run):
    Path("in.jsonl").write_text(json.dumps({"text": BAD, "rejected_by": "me"}))
    with pytest.raises(scorer.ScoreError, match="already has a column 'rejected_by'"):
        run("in.jsonl", "a.jsonl", **POSITIVE, rejects="b.jsonl")


def test_conditions_test_every_task_and_the_summary_has_their_percentiles(reviews, sentiment, data):
    table = data.invent(200)
    prices = [1e9 + (label == "good") for label in table["label"].to_pylist()]
    pq.write_table(pa.table({"text": table["text"], "price": prices}), "prices.parquet")
    options = {"text": "text", "label": "price", "task": "regression"}
    scorer.fit("prices.parquet", "cost.onnx", settings={"search": False}, **options)
    tags = replace(sentiment.file, manifest=replace(sentiment.manifest, task="multilabel"))
    models = {"cost": "cost.onnx", "tags": scorer.Model(tags)}
    scorer.run("in.parquet", "all.parquet", model=models, probabilities=True)
    scores = read("all.parquet")
    figures = {"cost": scores["cost_prediction"], "tags:neg": scores["tags_prob_neg"]}

    trial = scorer.run("in.parquet", "a.parquet", model=models, where=["cost>0", "tags:neg<1"])
    for name, values in figures.items():
        found = trial.percentiles[name]
        expected = np.percentile(values.dropna(), list(map(int, found)), method="inverted_cdf")
        assert np.array(list(found.values()), expected.dtype).tolist() == expected.tolist()
    best_fifth = f"cost>={trial.percentiles['cost']['80']}"
    summary = scorer.run("in.parquet", "a.parquet", model="cost.onnx", where=best_fifth)
    assert summary.kept == len(read("a.parquet")) == 294 // 5 + 1
    assert "80% 1000000000." in str(summary) or "80% 1000000001." in str(summary)


def test_a_cascade_is_tested_on_its_final_answer(reviews, trained):
    options = {"model": trained(), "escalate": trained("l2=100"), "below": 1, "probabilities": True}
    scorer.run("in.parquet", "all.parquet", **options)
    scores = read("all.parquet")
    limit = scores["prob_good"].dropna().iloc[0]
    scorer.run("in.parquet", "a.parquet", where=f"good>={limit!s}", **options)
    assert read("a.parquet").equals(scores[scores["prob_good"] >= limit].reset_index(drop=True))


def test_a_resumed_run_gives_the_same_files_and_summary(reviews, run, monkeypatch):
    monkeypatch.setattr(scorer.Model, "batch_bytes", 1000)
    whole = run("in.parquet", "a.csv", **POSITIVE, rejects="b.csv")
    calls, real = iter(range(3)), Scorer.score_batch

    def failing(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return real(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Scorer, "score_batch", failing)
        run("in.parquet", "c.csv", **POSITIVE, rejects="d.csv")
    assert not list(Path().glob("*[cd].csv*.tmp"))
    summary = run("in.parquet", "c.csv", **POSITIVE, rejects="d.csv", threads=2)
    assert 0 < summary.resumed_rows < 300
    assert (summary.rejected, summary.percentiles) == (whole.rejected, whole.percentiles)
    assert Path("c.csv").read_text() == Path("a.csv").read_text()
    assert Path("d.csv").read_text() == Path("b.csv").read_text()


@pytest.mark.parametrize("piped", ["-o", "--rejects"])
def test_either_output_may_be_a_pipe(score, mixed, piped):
    places = {"-o": "file.csv", "--rejects": "file.csv", piped: "-"}
    words = [word for pair in places.items() for word in pair]
    for _ in range(2):
        done = score("run", "in/dt=1/a.csv", "--where=pos>0.5", *words)
        assert [line[0] for line in done.out.splitlines()] == ["i", "1" if piped == "-o" else "2"]
        assert "Kept: 1 of 2 rows (50.0%)" in done.err
    assert len(read("file.csv")) == 1


def test_the_summary_covers_files_that_are_skipped(run, mixed, ids):
    run("in/dt=1", **BOTH)
    summary = run(**BOTH)
    assert (summary.rows, summary.kept, summary.rejected) == (2, 2, {"pos>=0.5": 2})
    assert (ids(), ids("rej"), markers()) == ([1, 3], [2, 4], ["out", "rej"])
    again = run(**BOTH, dry_run=True)
    assert (again.files["skipped"], again.percentiles) == (2, summary.percentiles)


def test_a_changed_condition_or_a_lost_file_is_put_right(run, mixed, ids):
    run(**BOTH)
    Path("rej/dt=2/a.csv").unlink()
    assert run("in/dt=1", **BOTH).not_current[0]["reason"] == "its rejects are missing"
    assert markers() == []
    assert "rejects" in run(**BOTH, dry_run=True).pending[0]["reason"]
    assert run(**BOTH).files["scored"] == 1
    run("in/dt=1", where="pos<0.5", rejects="rej")
    assert markers() == []
    run(where="pos<0.5", rejects="rej")
    assert (ids(), ids("rej"), markers()) == ([2, 4], [1, 3], ["out", "rej"])
    run("in", "rej", where="pos<0.5", rejects="out")
    assert (ids(), ids("rej")) == ([1, 3], [2, 4])


def test_rejects_that_are_left_behind_lose_their_marker(run, mixed, ids, caplog):
    run(**BOTH)
    assert run(**POSITIVE).files["scored"] == 0
    assert markers() == ["out"]
    assert "not kept up to date" in caplog.text
    run(**BOTH)
    run(**POSITIVE, rejects="other")
    assert (markers(), ids("other")) == (["out"], [2, 4])
    run(**BOTH)
    run("in", "rej")
    assert markers() == ["rej"]
    run(**POSITIVE)  # The folder now belongs to another job.
    assert markers() == ["out", "rej"]


def test_a_refused_run_withdraws_both_markers_also_after_a_move(run, mixed):
    run("in", "old/out", **POSITIVE, rejects="old/rej")
    Path("old").rename("new")
    with pytest.raises(scorer.ScoreError):
        run("in", "new/out", where="pos")
    assert not list(Path("new").rglob("_SUCCESS"))


def test_outputs_of_two_runs_that_disagree_on_a_row_are_not_a_pair(run, mixed):
    run(**BOTH)
    for path in Path(".rej.score").glob("*.json"):
        stored = json.loads(path.read_text())
        stored["receipts"][0]["selection"]["mark"] = "0" * 24
        path.write_text(json.dumps(stored))
    assert "do not match" in run("in/dt=1", **BOTH).not_current[0]["reason"]
    assert run(**BOTH).files["scored"] == 1


@pytest.mark.parametrize("damage", [None, 7, {"kept": -1}, {"rejected": []}, {"samples": ["AA=="]}])
def test_a_damaged_record_of_the_selection_is_scored_again(run, mixed, damage):
    run(**POSITIVE)
    path = next(Path(".out.score").glob("*.json"))
    stored = json.loads(path.read_text())
    receipt = stored["receipts"][0]
    receipt["selection"] = receipt["selection"] | damage if isinstance(damage, dict) else damage
    path.write_text(json.dumps(stored))
    summary = run(**POSITIVE)
    assert (summary.files["scored"], summary.kept) == (1, 2)


def test_a_renamed_input_is_pruned_from_both_folders(run, mixed, ids):
    run(**BOTH)
    Path("in/dt=1/a.csv").rename("in/dt=1/b.csv")
    run(**POSITIVE, prune=True)
    with pytest.raises(scorer.ScoreError, match="rej may hold rows twice"):
        run(**BOTH)
    assert markers() == []
    run(**BOTH, prune=True)
    assert (ids(), ids("rej"), markers()) == ([1, 3], [2, 4], ["out", "rej"])


def test_a_gate_holds_back_both_outputs_and_bad_rows_are_in_neither(run, mixed, write, ids):
    write("in/dt=3/a.csv", 5, extra="6,too,many\n")
    with pytest.raises(scorer.ScoreError, match="max_unscored") as failure:
        run(**BOTH, bad_rows="bad.txt", max_unscored=0)
    assert (ids(), ids("rej"), markers()) == ([1, 3], [2, 4], [])
    assert failure.value.summary.kept == 2
    run(**BOTH, bad_rows="bad.txt")
    assert run(**BOTH, bad_rows="bad.txt").files["scored"] == 0
    assert (ids(), ids("rej"), Path("bad.txt").read_text()) == ([1, 3, 5], [2, 4], "6,too,many\n")


def test_a_glob_does_not_read_the_rejects_and_they_are_as_private_as_the_input(run, mixed, ids):
    Path("in/dt=1/a.csv").chmod(0o600)
    for _ in range(2):
        run("**/*.csv", **BOTH)
    assert ids("rej") == [2, 4]
    assert Path("rej/in/dt=1/a.csv").stat().st_mode & 0o077 == 0


def test_both_outputs_may_lie_in_another_job_s_folder(run, mixed):
    run("in/dt=1")
    run("in/dt=2", "out/kept", **POSITIVE, rejects="out/rejected")
    assert markers() == []
    assert Path("out/rejected/_SUCCESS").exists()


def test_a_delta_table_s_deleted_rows_leave_the_rejects_too(run):
    shutil.rmtree("in")
    deltalake.write_deltalake("in", pa.table({"id": [1, 2, 4], "text": [GOOD, BAD, BAD]}))
    run(**BOTH)
    deltalake.DeltaTable("in").delete("id = 2")
    run(**BOTH, prune=True)
    assert [pd.read_parquet(name)["id"].tolist() for name in ("out", "rej")] == [[1], [4]]
