"""`_SUCCESS` means that every file below it is current and appears once."""

import itertools
import json
import os
import shutil
from pathlib import Path

import pytest

import scorer
from scorer.jobs import worker
from scorer.jobs.state import StateFolder
from scorer.storage.places import place_of

BROKEN = '9,"never closed\n'


def write(name, *ids, text="a great film", extra=""):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("id,text\n" + "".join(f"{n},{text}\n" for n in ids) + extra)


def ids(folder="out"):
    files = Path(folder).rglob("[!.]*.csv")
    return sorted(int(row.split(",")[0]) for f in files for row in f.read_text().splitlines()[1:])


def succeeded(folder="out"):
    return Path(folder, "_SUCCESS").exists()


@pytest.fixture
def run(sentiment):
    def run(source="in", output="out", **options):
        return scorer.run(source, output, **{"model": sentiment, "threads": 1, **options})

    write("in/dt=1/a.csv", 1, 2)
    write("in/dt=2/a.csv", 3)
    return run


@pytest.mark.parametrize(
    ("extra", "options", "reason"),
    [(BROKEN, {}, "failed"), ("8,\n", {"max_unscored": 0.1}, "gate")],
)
def test_a_failure_in_another_partition_withholds_it_until_repaired(run, extra, options, reason):
    write("in/dt=1/a.csv", 1, 2, extra=extra)
    with pytest.raises(scorer.ScoreError):
        run("in/dt=1", **options)
    for _ in range(2):
        [item] = run("in/dt=2").not_current
        assert item["file"].endswith("in/dt=1/a.csv")
        assert reason in item["reason"]
        assert not succeeded()
    write("in/dt=1/a.csv", 1, 2)
    run("in/dt=1")
    assert (succeeded(), ids()) == (True, [1, 2, 3])


def test_other_options_or_a_changed_input_in_another_partition_withhold_it(run):
    run()
    assert "options" in run("in/dt=2", probabilities=True).not_current[0]["reason"]
    assert not succeeded()
    run("in/dt=2")
    assert succeeded()
    write("in/dt=1/a.csv", 1)
    assert "input changed" in run("in/dt=2").not_current[0]["reason"]
    assert not succeeded()


@pytest.mark.parametrize(
    ("remedy", "rows"), [("prune", [1, 2, 3]), ("keep_orphans", [1, 1, 2, 2, 3])]
)
def test_a_renamed_part_is_refused_until_the_user_chooses(run, remedy, rows):
    run()
    Path("in/dt=1/a.csv").rename("in/dt=1/b.csv")
    for source in ("in", "in", "in/dt=2"):
        with pytest.raises(scorer.ScoreError, match=r"keep_orphans=True.*prune=True"):
            run(source)
        assert not succeeded()
    run(**{remedy: True})
    assert (succeeded(), ids()) == (True, rows)


def test_a_job_of_one_partition_a_night_lets_old_inputs_expire(run):
    run("in/dt=1")
    shutil.rmtree("in/dt=1")
    run("in/dt=2", prune=True)
    assert (succeeded(), ids()) == (True, [1, 2, 3])


def test_prune_keeps_an_output_whose_replacement_failed(run):
    run()
    Path("in/dt=1/a.csv").unlink()
    write("in/dt=1/b.csv", 1, 2, extra=BROKEN)
    with pytest.raises(scorer.ScoreError):
        run(prune=True)
    assert (succeeded(), ids()) == (False, [1, 2, 3])


def test_malformed_rows_count_against_the_gate_when_skipped_too(run):
    write("in/dt=1/a.csv", 1, extra="2,too,many\n")
    for _ in range(2):
        with pytest.raises(scorer.ScoreError, match=r"50\.00% of rows are malformed"):
            run(bad_rows="bad.txt", max_unscored=0.4)
        run(bad_rows="bad.txt", max_unscored=0.5)


def test_an_output_inside_another_answers_to_both(run):
    run()
    write("more/a.csv", 4, extra=BROKEN)
    with pytest.raises(scorer.ScoreError):
        run("more", "out/more")
    assert not succeeded()
    assert run().not_current[0]["file"].endswith("more/a.csv")
    write("more/a.csv", 4)
    run("more", "out/more")
    run()
    assert (succeeded(), succeeded("out/more"), ids()) == (True, True, [1, 2, 3, 4])


def test_a_link_to_the_output_shares_its_lock_and_receipts(run):
    run()
    Path("far").mkdir()
    Path("far/link").symlink_to("../out")
    assert run(output="far/link").files["skipped"] == 2
    with StateFolder(place_of("out"), True).locked():
        for output in ("far/link", "out/inner"):
            with pytest.raises(scorer.ScoreError, match="Another run"):
                run(output=output)


@pytest.mark.parametrize("source", ["in", "in/**/*.csv", ["in/current", "in/dt=1", "in/dt=2"]])
def test_links_and_loops_among_the_inputs_add_no_rows(run, source):
    links = {"current": "dt=1", "dt=1/up": "..", "dt=2/again": ".", "0.csv": "dt=2/a.csv"}
    for name, target in links.items():
        Path("in", name).symlink_to(target)
    run(source)
    assert sorted(map(str, Path("out").rglob("*.csv"))) == ["out/dt=1/a.csv", "out/dt=2/a.csv"]


@pytest.mark.parametrize("source", ["in", ".", "in/dt=1", "in/*/*.csv"])
@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/x", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ],
)
def test_a_table_with_a_log_is_not_read_as_plain_files(run, source, log, kind):
    write(f"in/{log}")
    with pytest.raises(scorer.ScoreError, match=kind):
        run(source)


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: [],
        lambda stored: stored | {"version": "two"},
        lambda stored: stored | {"receipts": [None]},
        lambda stored: stored | {"receipts": [stored["receipts"][0] | {"counts": ["x"]}]},
    ],
)
def test_damaged_state_means_scoring_again(run, damage):
    run()
    for path in Path(".out.score").glob("*.json"):
        path.write_text(json.dumps(damage(json.loads(path.read_text()))))
    Path(".out.score/backlog").write_text("[]")
    assert run("in/dt=2").not_current[0]["reason"] == "its receipt is damaged"
    assert run().files == {"scored": 1, "skipped": 1, "failed": 0, "gated": 0}
    assert succeeded()


def test_any_error_fails_only_its_file(run, monkeypatch):
    real = worker.open_reader
    monkeypatch.setattr(
        worker, "open_reader", lambda s, *a: 1 / 0 if "1" in str(s.place) else real(s, *a)
    )
    with pytest.raises(scorer.ScoreError, match="ZeroDivisionError") as caught:
        run()
    assert (caught.value.summary.files["failed"], ids()) == (1, [3])


def test_unreadable_rows_are_counted_and_gated(run, sentiment, monkeypatch):
    real = sentiment.scores

    def scores(texts):
        found = real(texts)
        return found._replace(unreadable=found.words == 1)

    monkeypatch.setattr(sentiment, "scores", scores)
    write("in/dt=2/a.csv", 3, text="zzz")
    summary = run()
    assert (summary.unscored["unreadable"], summary.text_columns) == (1, ["text"])
    with pytest.raises(scorer.ScoreError, match="over `max_unscored"):
        run(max_unscored=0.5)
    with pytest.raises(scorer.ScoreError, match=r"only English.*`text`"):
        run("in/dt=2/a.csv", "one.csv")


def test_all_that_a_run_writes_is_as_private_as_its_input(run):
    write("private/a.csv", 1, extra="2,too,many\n")
    Path("private/a.csv").chmod(0o600)
    run("private/a.csv", "new/a.csv", bad_rows="new/bad.txt")
    written = [path for path in Path("new").rglob("*") if path.is_file() and path.name != "lock"]
    assert [path.stat().st_mode & 0o777 for path in written] == [0o600] * 5


def test_rows_go_through_devices(run, capfd):
    write("a.csv", 1, extra="2,too,many\n")
    assert run("a.csv", "/dev/stdout", bad_rows="/dev/null").bad_rows == 1
    assert "1,a great film,pos" in capfd.readouterr().out


class Killed(BaseException):
    pass


def test_a_run_stopped_at_any_step_leaves_no_success_over_a_wrong_folder(run, monkeypatch):
    def dying(function, steps, last):
        def step(*arguments, **options):
            # Once the run is dead its clean-up fails too. The lock dies with a real process.
            if not str(arguments[0]).endswith("lock") and next(steps) >= last:
                raise Killed
            return function(*arguments, **options)

        return step

    for last in itertools.count():
        source, out = f"{last}/in", f"{last}/out"
        write(f"{source}/dt=1/a.csv", 1, 2)
        write(f"{source}/dt=2/a.csv", 3)
        run(source, out)
        Path(source, "dt=1/a.csv").unlink()
        write(f"{source}/dt=1/b.csv", 1, 2, 4)
        with monkeypatch.context() as patch:
            steps = itertools.count()
            for name in ("replace", "unlink", "fsync"):
                patch.setattr(os, name, dying(getattr(os, name), steps, last))
            try:
                run(source, out, prune=True)
                break
            except Killed:
                pass
        assert {1, 2, 3} <= set(ids(out))
        if last == 0:  # Nothing has changed yet.
            continue
        assert not succeeded(out) or ids(out) == [1, 2, 3, 4]
        run(source, out, prune=True)
        assert (succeeded(out), ids(out)) == (True, [1, 2, 3, 4])
        assert list(Path(f"{last}").rglob("*.tmp")) == []
    assert last > 10


def test_version_1_state_beside_a_link_is_moved_and_still_counts(run):
    run()
    Path("link").symlink_to("out")
    Path(".out.score").rename(".link.score")
    for path in Path(".link.score").glob("*.json"):
        stored = json.loads(path.read_text())
        [receipt] = stored["receipts"]
        for key in ("location", "text_columns", "bad_rows_mark"):
            del receipt[key]
        receipt["counts"] = list(receipt["counts"].values())[:8]
        path.write_text(json.dumps(stored | {"version": 1}))
    for output in ("link", "out"):
        assert run(output=output).files["skipped"] == 2
    assert not Path(".link.score").exists()


@pytest.mark.parametrize("harm", ["the state is lost", "the output is edited"])
def test_results_without_a_receipt_withhold_success(tree, nightly, harm):
    nightly("--format=csv")
    Path("out/notes.csv").write_text("id,note\n1,mine\n")
    nightly("--format=csv")
    assert Path("out/_SUCCESS").exists()
    if harm == "the state is lost":
        shutil.rmtree(".out.score")
    else:
        Path("out/dt=2/a.csv").write_text(Path("out/dt=2/a.csv").read_text() + "\n")
    Path("in/dt=2/a.parquet").rename("in/dt=2/renamed.parquet")

    summary = nightly("--format=csv", "--prune", source="in/dt=2").json
    assert "out/dt=2/a.csv" in [item["file"] for item in summary["not_current"]]
    assert not Path("out/_SUCCESS").exists()
    Path("out/dt=2/a.csv").unlink()
    nightly("--format=csv", "--overwrite")
    assert Path("out/_SUCCESS").exists()


@pytest.mark.parametrize("output", ["dbfs:/mnt/scored", "s3:/bucket/scored"])
def test_a_url_with_one_slash_makes_no_local_folder(tree, score, output):
    assert "URL" in score("run", "in", "-m", "sentiment", "-o", output, code=2).err
    assert [path.name for path in Path().iterdir()] == ["in"]


def test_a_closed_folder_in_the_output_does_not_stop_a_run(tree, nightly, monkeypatch):
    Path("out/lost+found").mkdir(parents=True)
    scandir, access = os.scandir, os.access

    def guarded(folder):  # Modes would not stop the root user.
        if str(folder).endswith("lost+found"):
            raise PermissionError(13, "Permission denied", folder)
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", guarded)
    monkeypatch.setattr(
        os, "access", lambda path, *a: "lost+" not in str(path) and access(path, *a)
    )
    nightly("--prune")
    assert Path("out/_SUCCESS").exists()


def test_a_part_renamed_in_another_partition_withholds_success_but_an_expired_one_does_not(run):
    run()
    Path("in/dt=1/a.csv").rename("in/dt=1/b.csv")
    assert [item["file"] for item in run("in/dt=2").not_current] == [
        str(Path("in/dt=1/b.csv").absolute())
    ]
    assert not succeeded()
    Path("in/dt=1/b.csv").unlink()
    run("in/dt=2")
    assert (succeeded(), ids()) == (True, [1, 2, 3])


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("in -m missing.onnx", 1),
        ("in", 2),
        ("in/dt=3 -m sentiment", 1),
        ("in/dt=3 -m sentiment --delimiter ;", 1),
        ("in -m sentiment --join missing.csv --on id", 1),
        ("in -m sentiment --threads 0", 2),
    ],
)
def test_a_run_that_is_refused_withdraws_it_until_one_succeeds(run, score, arguments, code):
    run()
    score("run", *arguments.split(), "-o", "out", "--dry-run", code=code)
    assert succeeded()
    score("run", *arguments.split(), "-o", "out", code=code)
    assert (succeeded(), ids()) == (False, [1, 2, 3])
    assert run().files["skipped"] == 2
    assert succeeded()


def test_a_refused_run_spares_the_marker_of_another_program_or_of_a_running_job(run):
    Path("in/_SUCCESS").touch()
    with pytest.raises(scorer.ScoreError, match="overlap"):
        run("in/dt=1", "in")
    assert succeeded("in")
    assert not Path(".in.score").exists()

    run()
    with StateFolder(place_of("out"), True).locked():
        for source, message in {"in": "Another run", "missing": "no file"}.items():
            with pytest.raises(scorer.ScoreError, match=message):
                run(source)
    assert succeeded()


def test_a_glob_neither_prunes_nor_suspects_outputs_that_it_does_not_match(run):
    run()
    shutil.rmtree("in/dt=1")
    write("in/dt=3/a.csv", 4)
    assert run("i*/dt=3/*.csv").orphans == []
    run("in/*=3/*.csv", prune=True)
    assert (succeeded(), ids()) == (True, [1, 2, 3, 4])
    run("in/dt=*/a.csv", prune=True)
    assert (succeeded(), ids()) == (True, [3, 4])
