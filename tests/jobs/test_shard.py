import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pyarrow.parquet as pq
import pytest

import scorer
from scorer.jobs.shard import Shard
from scorer.jobs.state import StateFolder
from scorer.jobs.worker import Worker
from scorer.storage.places import place_of


@pytest.fixture
def parts(run, write):
    """Make the folder `in` hold the ids from 1 to 12."""
    for number in range(4, 13):
        write(f"in/dt={number % 2 + 1}/part{number}.csv", number)


def shard_of(path, total=2):
    return next(f"{n}/{total}" for n in range(total) if Shard(n, total).has(path))


def has_success():
    return Path("out/_SUCCESS").exists()


def test_the_rule_that_gives_a_file_its_shard_never_changes():
    assert [shard_of(path, 64) for path in ("a.csv", "dt=1/é.jsonl.zst")] == ["38/64", "52/64"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--shard=2/2", "counts from 0"),
        ("--shard=0/0", "counts from 0"),
        ("--shard=/4", "I/N"),
        ("--shard=", "I/N"),
        ("--shard=0/2 --prune", "give --prune to the last run"),
        ("--shard=0/2 --keep-orphans", "give --keep-orphans to the last run"),
    ],
)
def test_a_mistake_is_refused(score, run, options, words):
    assert words in score("run", "in", "-o", "out", "-msentiment", *options.split(), code=2).err


def test_one_output_file_cannot_be_shared(score, run):
    assert "--shard applies to" in score("run", "in/dt=1/a.csv", "--shard=0/2", code=2).err


def test_shards_score_each_file_once_and_the_last_run_only_closes(run, parts, ids):
    summaries = [run(shard=(number, 20)) for number in range(20)]
    assert (sum(summary.rows for summary in summaries), ids()) == (12, list(range(1, 13)))
    assert any("No file belongs to shard" in str(summary) for summary in summaries)
    assert not has_success()
    assert run().files["skipped"] == 11
    assert has_success()
    assert not Path(".out.score/shards").exists()


def test_a_file_s_shard_does_not_depend_on_the_other_files_or_on_the_options(run, parts, ids):
    run(shard="1/3")
    shutil.copytree("in", "moved/copy")
    for day in (1, 2):
        run(f"moved/copy/dt={day}/*.csv", "other", shard="1/3", format="jsonl")
    names = [
        {path.relative_to(folder).with_suffix("") for path in Path(folder).glob("*/*")}
        for folder in ("out", "other")
    ]
    assert names[0] == names[1] != set()


def test_shards_work_at_the_same_time(run, parts, ids, monkeypatch):
    all_inside, real = Barrier(3, timeout=60), Worker.__init__
    monkeypatch.setattr(Worker, "__init__", lambda *values: (real(*values), all_inside.wait())[0])
    options = {"where": "pos>0.5", "rejects": "rej"}
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda number: run(shard=(number, 3), **options), range(3)))
    assert run(**options).files["scored"] == 0
    assert ids() == list(range(1, 13))


@pytest.mark.parametrize(
    ("working", "starting"),
    [(None, "0/2"), ((0, 2), None), ((0, 2), "0/2"), ((0, 2), "1/3")],
)
@pytest.mark.parametrize("output", ["out", "out/inner"])
def test_runs_that_could_write_one_file_keep_each_other_out(run, working, starting, output):
    state = StateFolder(place_of("out"), True, working and Shard(*working))
    with state.locked(), pytest.raises(scorer.ScoreError, match="Another run"):
        run("in", output, shard=starting)
    run("in", output, shard=starting)


def test_any_shard_withdraws_the_markers(run):
    options = {"where": "pos>0.5", "rejects": "rej"}
    run(**options)
    assert not any(run(shard="0/1000", **options).files.values())
    assert not list(Path().glob("*/_SUCCESS"))


def test_a_shard_leaves_the_drafts_of_others(run, parts):
    draft = Path("out/dt=1/.x.csv.00000000-000000000000.tmp")
    draft.parent.mkdir(parents=True)
    draft.touch()
    run(shard="0/1")
    assert draft.exists()


def test_the_last_run_knows_that_a_shard_scored_a_renamed_file(run, ids):
    run()
    Path("in/dt=1/a.csv").rename("in/dt=1/b.csv")
    for _ in range(2):
        run(shard=shard_of("dt=1/b.csv"))
    assert ids() == [1, 1, 2, 2, 3]
    with pytest.raises(scorer.ScoreError, match="may hold rows twice"):
        run()
    run(prune=True)
    assert (ids(), has_success()) == ([1, 2, 3], True)


def test_a_shard_s_failure_withholds_the_marker_from_a_run_on_other_files(run, write):
    write("in/dt=1/a.csv", 1, extra="2,too,many\n")
    with pytest.raises(scorer.ScoreError):
        run(shard=shard_of("dt=1/a.csv"))
    assert len(run("in/dt=2").not_current) == 1
    assert not has_success()


def test_the_last_run_collects_the_bad_rows(run, write, caplog):
    for day in (1, 2):
        write(f"in/dt={day}/a.csv", day, extra=f"{day},too,many\n")
    for number in range(2):
        run(shard=(number, 2), bad_rows="bad.txt")
    assert "The last run" in caplog.text
    assert run(bad_rows="bad.txt").files["scored"] == 0
    assert Path("bad.txt").read_text() == "1,too,many\n2,too,many\n"


def test_shards_give_converted_files_the_schema_of_all_the_files(run):
    shutil.rmtree("in")
    Path("in").mkdir()
    Path("in/empty.jsonl").touch()
    for count in (5, 6):  # The second round adds a key, in a file of one shard.
        for number in range(count):
            path = Path(f"in/{number}.jsonl")
            if not path.exists():
                path.write_text(json.dumps({"text": "great", f"key{number}": number}))
        for number in range(3):
            run(shard=(number, 3), format="parquet")
        assert run(format="parquet").files["scored"] == 0
        schemas = {tuple(pq.read_schema(path).names) for path in Path("out").glob("*.parquet")}
        assert [len(names) for names in schemas] == [count + 3]


def test_a_shard_of_only_blank_rows_is_no_failure(run, write):
    write("in/dt=1/a.csv", 1, text="")
    assert run(shard=shard_of("dt=1/a.csv", 1000)).unscored["blank"] == 1
