"""`_SUCCESS` means that every file below it is current and appears once."""

import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import deltalake
import pyarrow as pa
import pytest

import scorer
from scorer.jobs.state import StateFolder
from scorer.storage.places import place_of

BROKEN = '9,"never closed\n'


def succeeded(folder="out"):
    return Path(folder, "_SUCCESS").exists()


@pytest.mark.parametrize(
    ("extra", "options", "reason"),
    [(BROKEN, {}, "failed"), ("8,\n", {"max_unscored": 0.1}, "gate")],
)
def test_a_failure_in_another_partition_withholds_it_until_repaired(
    run, write, ids, extra, options, reason
):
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


def test_other_options_or_a_changed_input_in_another_partition_withhold_it(run, write):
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
def test_a_renamed_part_is_refused_until_the_user_chooses(run, ids, remedy, rows):
    run()
    Path("in/dt=1/a.csv").rename("in/dt=1/b.csv")
    for source in ("in", "in", "in/dt=2"):
        with pytest.raises(scorer.ScoreError, match=r"keep_orphans=True.*prune=True"):
            run(source)
        assert not succeeded()
    run(**{remedy: True})
    assert (succeeded(), ids()) == (True, rows)


def test_a_job_of_one_partition_a_night_lets_old_inputs_expire(run, ids):
    run("in/dt=1")
    shutil.rmtree("in/dt=1")
    run("in/dt=2", prune=True)
    assert (succeeded(), ids()) == (True, [1, 2, 3])


def test_prune_keeps_an_output_whose_replacement_failed(run, write, ids):
    run()
    Path("in/dt=1/a.csv").unlink()
    write("in/dt=1/b.csv", 1, 2, extra=BROKEN)
    with pytest.raises(scorer.ScoreError):
        run(prune=True)
    assert (succeeded(), ids()) == (False, [1, 2, 3])


def test_an_output_inside_another_answers_to_both(run, write, ids):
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


class Killed(BaseException):
    pass


def test_a_run_stopped_at_any_step_leaves_no_success_over_a_wrong_folder(
    run, write, ids, monkeypatch
):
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


def test_a_part_renamed_in_another_partition_withholds_success_but_an_expired_one_does_not(
    run, ids
):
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
def test_a_run_that_is_refused_withdraws_it_until_one_succeeds(run, ids, score, arguments, code):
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


def test_a_glob_neither_prunes_nor_suspects_outputs_that_it_does_not_match(run, write, ids):
    run()
    shutil.rmtree("in/dt=1")
    write("in/dt=3/a.csv", 4)
    assert run("i*/dt=3/*.csv").orphans == []
    run("in/*=3/*.csv", prune=True)
    assert (succeeded(), ids()) == (True, [1, 2, 3, 4])
    run("in/dt=*/a.csv", prune=True)
    assert (succeeded(), ids()) == (True, [3, 4])


@pytest.mark.parametrize("signal", ["SIGTERM", "SIGKILL"])
def test_a_run_that_is_stopped_during_its_slow_imports_has_withdrawn_it(run, signal):
    script = f"""
import os, signal, sys
def stop_at_a_slow_import(event, arguments):
    if event == "import" and arguments[0] in ("numpy", "numba", "pyarrow", "onnxruntime"):
        os.kill(os.getpid(), signal.{signal})
sys.addaudithook(stop_at_a_slow_import)
from scorer.__main__ import start
start()
"""
    run()
    command = [sys.executable, "-c", script, "run", "in", "-m", "sentiment", "-o", "out"]
    assert subprocess.run(command, capture_output=True).returncode in (130, -9)
    assert not succeeded()


def test_a_part_moved_to_another_partition_is_not_taken_for_an_expired_one(run, ids):
    run()
    Path("in/dt=1/a.csv").rename("in/dt=2/b.csv")
    with pytest.raises(scorer.ScoreError, match="rows twice"):
        run("in/dt=2")
    run(prune=True)
    assert (succeeded(), ids()) == (True, [1, 2, 3])


@pytest.mark.parametrize("first", [("in", "out"), ("in/dt=1/a.csv", "out/dt=1/a.csv")])
def test_a_renamed_part_is_noticed_even_if_it_was_scored_on_its_own(run, ids, first):
    run(*first)
    Path("in/dt=1/a.csv").rename("in/dt=1/b.csv")
    run("in/dt=1/b.csv", "out/dt=1/b.csv")
    run("in/dt=2/a.csv", "out/dt=2/a.csv")
    for _ in range(2):
        with pytest.raises(scorer.ScoreError, match="rows twice"):
            run()
    run(prune=True)
    assert (succeeded(), ids()) == (True, [1, 2, 3])


@pytest.mark.parametrize("harm", ["a row is deleted", "the log is damaged"])
def test_a_table_that_the_run_was_not_given_can_withhold_it(run, harm):
    deltalake.write_deltalake("in/dt=3", pa.table({"id": [4, 5], "text": ["a great film"] * 2}))
    run()
    if harm == "a row is deleted":
        deltalake.DeltaTable("in/dt=3").delete("id = 4")
        with pytest.raises(scorer.ScoreError, match="deleted or rewritten"):
            run("in/dt=1")
    else:
        next(Path("in/dt=3/_delta_log").glob("*.json")).write_text("damaged")
        assert "dt=3 cannot be read" in run("in/dt=1").not_current[0]["reason"]
    assert not succeeded()


def test_two_outputs_of_one_input_withhold_it_even_once_that_input_is_gone(run):
    run()
    with pytest.raises(scorer.ScoreError, match="rows twice"):
        run("in/dt=1", format="jsonl")
    Path("in/dt=1/a.csv").unlink()
    assert len(run("in/dt=2").not_current) == 2
    assert not succeeded()
    run(prune=True)
    assert succeeded()


def test_the_first_run_on_a_folder_notices_a_rename_among_single_outputs(run):
    run("in/dt=1/a.csv", "out/dt=1/a.csv")
    Path("in/dt=1/a.csv").rename("in/dt=1/b.csv")
    run("in/dt=1/b.csv", "out/dt=1/b.csv")
    with pytest.raises(scorer.ScoreError, match="rows twice"):
        run("in/dt=2")
