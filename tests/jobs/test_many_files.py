import os
import shutil
import threading
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scorer
from scorer.jobs import worker
from scorer.jobs.state import StateFolder
from scorer.model import sessions
from scorer.storage.places import place_of

pytestmark = pytest.mark.usefixtures("tree")
ALL = ["_SUCCESS", "dt=1/a.parquet", "dt=1/b.parquet", "dt=2/a.parquet"]


def outputs():
    return sorted(p.relative_to("out").as_posix() for p in Path("out").rglob("*") if p.is_file())


def reasons(done):
    return {item["input"]: item["reason"] for item in done.json["pending"]}


def test_the_output_mirrors_the_tree_and_reads_as_one_data_set(nightly):
    assert nightly().json["rows"] == 33
    assert outputs() == ALL
    assert pd.read_parquet("out").groupby("dt").size().tolist() == [21, 12]
    assert pl.read_parquet("out")["prediction"].count() == 33
    assert duckdb.sql("select max(dt), count(*) from 'out/*/*.parquet'").fetchall() == [(2, 33)]


@pytest.mark.parametrize(
    "sources", [["in/dt=1", "in/dt=2/"], ["in/dt=1/*", "in/dt=2/a.parquet"], ["in/**/*.parquet"]]
)
def test_partitions_are_kept_however_the_inputs_are_named(nightly, sources):
    for source in sources:
        nightly(source=source)
    assert outputs() == ALL
    assert nightly().json["files"]["skipped"] == 3


def test_formats_can_be_mixed_or_converted_and_strangers_are_named(nightly):
    pd.DataFrame({"text": ["fine"]}).to_csv("in/c.csv.gz", index=False)
    Path("in/notes.md").write_text("hello")
    assert "'notes.md'" in nightly().err
    assert pd.read_csv("out/c.csv.gz").prediction.tolist() == ["pos"]
    shutil.rmtree("out")
    nightly("--format", "jsonl")
    assert outputs() == ["_SUCCESS", "c.jsonl", "dt=1/a.jsonl", "dt=1/b.jsonl", "dt=2/a.jsonl"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in -o out", "named model"),
        ("in -m sentiment", "output folder"),
        ("in -m sentiment -o all.parquet", "output folder"),
        ("in/dt=1 -m sentiment -o in/_SUCCESS", "is a file"),
        ("in -m sentiment -o in/scored", "outside the input tree"),
        ("in/dt=1 -m sentiment -o in", "outside the input tree"),
        ("x/a.parquet y/a.parquet -m sentiment -o out", "would both be written"),
    ],
)
def test_unsafe_runs_are_refused(score, arguments, message):
    for name in "xy":
        shutil.copytree("in/dt=2", name)
    assert message in score("run", *arguments.split(), code=2).err


def test_a_rerun_loads_no_model_and_reads_no_rows(nightly, monkeypatch):
    nightly()
    before = Path("out/_SUCCESS").stat().st_mtime_ns
    monkeypatch.delattr(sessions, "Session")
    monkeypatch.delattr(worker, "open_reader")
    summary = nightly().json
    assert (summary["files"]["skipped"], summary["rows"], summary["device"]) == (3, 0, None)
    assert Path("out/_SUCCESS").stat().st_mtime_ns == before


def test_only_what_changed_is_scored_and_a_dry_run_says_why(nightly, data, trained):
    assert set(reasons(nightly("--dry-run")).values()) == {"new"}
    assert list(Path().iterdir()) == [Path("in")]
    nightly()
    # The same size and modification time, as after `cp -p` of an edited file.
    path, status = Path("in/dt=1/a.parquet"), Path("in/dt=1/a.parquet").stat()
    path.write_bytes(path.read_bytes())
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    pq.write_table(data.invent(5), "in/dt=2/new.parquet")
    expected = {str(path): "the input changed", "in/dt=2/new.parquet": "new"}
    assert reasons(nightly("--dry-run")) == expected
    assert nightly().json["rows"] == 15
    assert set(reasons(nightly("--dry-run", "-m", trained())).values()) == {"the model changed"}
    for option in ("--probabilities", "--keep=id", "--threshold=pos=0.2", "--text=label"):
        assert len(reasons(nightly("--dry-run", option))) == 4
    assert reasons(nightly("--dry-run", "--threads=1", "--max-drift=1")) == {}


def test_input_and_output_can_move_together(nightly, monkeypatch):
    nightly()
    shutil.copytree(".", "../moved", dirs_exist_ok=True)
    monkeypatch.chdir("../moved")
    assert nightly().json["files"]["scored"] == 3


def test_a_file_from_elsewhere_is_replaced_only_with_overwrite(nightly, score):
    nightly()
    Path("out/dt=1/b.parquet").write_text("mine")
    assert "was not written by score; pass --overwrite" in nightly(code=1).err
    assert (Path("out/dt=1/b.parquet").read_text(), "_SUCCESS" in outputs()) == ("mine", False)
    assert nightly("--overwrite").json["files"]["scored"] == 1
    score("run", "in/dt=1/a.parquet", "-o", "one.csv")
    assert (
        "made from in/dt=1/a.parquet"
        in score("run", "in/dt=1/b.parquet", "-o", "one.csv", code=1).err
    )


def test_an_output_whose_input_is_gone_is_deleted_only_with_prune(nightly):
    nightly()
    Path("in/dt=1/b.parquet").unlink()
    assert nightly("--prune", source="in/dt=2").json["orphans"] == []
    for options in ([], ["--prune", "--dry-run"]):
        assert nightly(*options).json["orphans"] == ["out/dt=1/b.parquet"]
    assert outputs() == ALL
    nightly("--prune")
    assert outputs() == ["_SUCCESS", "dt=1/a.parquet", "dt=2/a.parquet"]


def test_an_unreadable_file_does_not_stop_the_others(nightly):
    nightly()
    Path("in/dt=1/0.parquet").write_text("broken")
    Path("in/dt=1/link.parquet").symlink_to("nowhere")
    shutil.copy("in/dt=2/a.parquet", "in/dt=2/b.parquet")
    done = nightly(code=1)
    assert "in/dt=1/0.parquet cannot be read" in done.err
    assert done.json["files"] == {"scored": 1, "skipped": 3, "failed": 2, "gated": 0}
    assert outputs() == [*ALL[1:], "dt=2/b.parquet"]


@pytest.mark.parametrize(
    ("gate", "texts"),
    [
        (
            "--max-unscored=10%",
            ["a great film was this story", None, "", "we hated this very film"],
        ),
        (
            "--max-drift=0.4",
            [
                "ceci est un texte dans une autre langue, superb",
                "awful et encore ici un autre texte pour nous",
            ],
        ),
        ("--max-drift=0.4", ["great", "awful"] * 10),
        ("--max-drift=0.4", ["the film was great and this story was superb"] * 400),
    ],
)
def test_a_gate_keeps_a_file_unpublished_on_a_retry_too(nightly, trained, gate, texts):
    pq.write_table(pa.table({"text": texts}), "in/odd.parquet")
    for _ in range(2):
        done = nightly(gate, "-m", trained(), code=3)
        assert "in/odd.parquet was not published" in done.err
        assert outputs() == ALL[1:]
    assert nightly("-m", trained()).json["files"]["scored"] == 1
    assert "was published before" in nightly(gate, "-m", trained(), code=3).err


def test_the_summary_compares_the_rows_with_the_training_data(score, trained):
    pq.write_table(pa.table({"text": ["superb zzqq", "lovely film", None]}), "one.parquet")
    summary = score("run", "one.parquet", "-m", trained(), "--json").json
    assert (summary["rows"], summary["scored"], summary["classes"]) == (3, 2, {"bad": 0, "good": 2})
    length, unknown, mix = summary["drift"].values()
    assert (length["input"], unknown["input"], mix["drift"]) == (2, 0.25, 0.5)
    assert summary["model_sha256"] == scorer.load(trained()).file.sha256


def test_a_run_that_can_score_no_row_fails_each_time(nightly):
    for path in Path("in").glob("dt=?/?.parquet"):
        pq.write_table(pa.table({"text": [" "]}), path)
    for _ in range(2):
        assert "has any text" in nightly(code=1).err
        assert "_SUCCESS" not in outputs()


def test_a_second_run_on_one_output_is_turned_away(program):
    with StateFolder(place_of("out"), True).locked():
        done = program("run", "in", "-m", "sentiment", "-o", "out", code=1)
    assert b"Another run is writing" in done.stderr
    assert not Path("out").exists()


def test_the_python_api_raises_with_a_summary(sentiment):
    assert scorer.run(["in/dt=1", Path("in/dt=2")], "out", model=sentiment, keep="id").rows == 33
    Path("in/bad.parquet").write_text("broken")
    with pytest.raises(scorer.ScoreError) as caught:
        scorer.run("in", "out", model=sentiment, keep=["id"])
    assert caught.value.summary.files["skipped"] == 3


def test_bad_rows_of_earlier_nights_stay(nightly, score):
    for day in "12":
        Path(f"in/dt={day}/c.csv").write_text(f"id,text\n1,fine\n{day},too,many\n")
        nightly("--bad-rows=bad.txt", source=f"in/dt={day}")
    assert Path("bad.txt").read_text() == "1,too,many\n2,too,many\n"
    assert "--overwrite" in score("run", "in/dt=1/c.csv", "--bad-rows=bad.txt", code=1).err


def test_an_output_in_the_old_format_is_reported_and_pruned(nightly):
    nightly("--format=csv")
    for options in ([], ["--keep-orphans"]):
        assert len(nightly(*options, code=1).json["orphans"]) == 3
        assert "_SUCCESS" not in outputs()
    nightly("--prune")
    assert outputs() == ALL


def test_a_name_that_is_not_utf8_is_scored(nightly):
    Path(os.fsdecode(b"in/caf\xe9.csv")).write_text("text\nfine\n")
    assert nightly().json["rows"] == 34


def test_a_file_in_hand_is_not_published_after_an_interrupt(data, monkeypatch):
    Path("few").mkdir()
    for number in range(4):
        pq.write_table(data.invent(1 + number), f"few/{number}.parquet")
    model, began, over = scorer.load(threads=2), threading.Event(), threading.Event()
    real, workers = model.member.scores, set()

    def scores(run, texts):
        workers.add(threading.current_thread())
        if len(texts[0]) == 1:
            began.wait(10)
            raise KeyboardInterrupt
        began.set()
        over.wait(10)
        return real(run, texts)

    monkeypatch.setattr(model.member, "scores", scores)
    with pytest.raises(KeyboardInterrupt):
        scorer.run("few", "out", model=model)
    over.set()
    for thread in list(workers):
        thread.join()
    assert list(Path("out").glob("*")) == []


def test_a_mistake_that_fails_every_file_is_shown_only_for_the_first(nightly):
    for number in range(22):
        Path(f"in/{number}.csv").write_text("text\nfine\n")
    done = nightly("--text=body", code=1)
    assert done.err.count("has no column") == 20
    assert "lists 5 more" in done.err
    assert len(done.json["problems"]) == 25
