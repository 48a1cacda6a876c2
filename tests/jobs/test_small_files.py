"""Many small files are scored by copies of the process, so these run the real program."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import scorer
from scorer.jobs.options import Options
from scorer.jobs.plan import FilePair
from scorer.jobs.state import StateFolder, key_of
from scorer.jobs.worker import Worker
from scorer.storage.places import place_of

FILES = 70
# Runs `score`, and sends SIGKILL to a worker or its parent as that worker is about to publish.
DOOMED = """
import os, sys
from scorer.__main__ import start
from scorer.jobs.state import OutputState
victim, parent, record = sys.argv.pop(), os.getpid(), OutputState.record
def record_or_kill(state, *rest):
    if os.getpid() != parent and state.name == "20.parquet":
        os.kill(os.getpid() if victim == "worker" else parent, 9)
        os.read(os.pipe()[0], 1)
    record(state, *rest)
OutputState.record = record_or_kill
start()
"""
ARGUMENTS = ["run", "in", "-m", "sentiment", "-o", "out", "--threads=2", "--json"]


@pytest.fixture(autouse=True)
def small_files(in_scratch_folder, data):
    Path("in").mkdir()
    for number in range(FILES):
        pq.write_table(data.invent(3, seed=number), f"in/{number:02}.parquet")


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_processes_give_the_files_and_the_problems_of_one_thread(program):
    Path("in/33.parquet").write_text("not Parquet")
    summary = json.loads(program(*ARGUMENTS, code=1).stdout)
    with pytest.raises(scorer.ScoreError) as failure:
        scorer.run("in", "alone", model="sentiment", threads=1)
    assert summary["files"] == {"scored": FILES - 1, "skipped": 0, "failed": 1, "gated": 0}
    for key in ("rows", "classes", "problems"):
        assert summary[key] == getattr(failure.value.summary, key)
    assert contents("out") == contents("alone")


@pytest.mark.parametrize(("victim", "code"), [("worker", 1), ("parent", -9)])
def test_no_process_outlives_a_killed_one_and_a_rerun_completes(victim, code):
    command = [sys.executable, "-c", DOOMED, *ARGUMENTS, victim]
    # A worker that lived on would keep the pipes open, and this would time out.
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert done.returncode == code
    assert ("A worker process was killed" in done.stderr) == (victim == "worker")
    assert not Path("out/_SUCCESS").exists()

    summary = scorer.run("in", "out", model="sentiment", threads=1)
    assert 0 < summary.files["skipped"] < FILES
    scorer.run("in", "alone", model="sentiment", threads=1)
    assert contents("out") == contents("alone")


def test_each_file_of_a_group_is_synced_before_its_rename_and_fails_alone(sentiment, monkeypatch):
    synced, renamed = set(), []
    fsync, replace = os.fsync, os.replace

    def sync_or_fail(descriptor):
        draft = Path(f"/proc/self/fd/{descriptor}").readlink()
        if draft.name.startswith(".01.parquet"):
            raise OSError(28, "No space left on device")
        fsync(descriptor)
        synced.add(draft.name)

    def rename(draft, name):
        renamed.append((Path(name).name, Path(draft).name in synced))
        replace(draft, name)

    monkeypatch.setattr(os, "fsync", sync_or_fail)
    monkeypatch.setattr(os, "replace", rename)
    folder = StateFolder(place_of("out"), is_folder=True)
    names = ["00.parquet", "01.parquet", "02.parquet"]
    states = [folder.state_of(FilePair(place_of(f"in/{n}"), place_of(f"out/{n}"))) for n in names]
    results = Worker(sentiment, Options(), is_only_file=False).score_group(states)

    assert [result.status for result in results] == ["scored", "failed", "scored"]
    assert "No space left" in results[1].problem
    assert sorted(contents("out")) == ["00.parquet", "02.parquet"]
    for state in states[::2]:
        receipt = f"{key_of(state.name)}.json"
        assert renamed.index((receipt, True)) < renamed.index((state.name, True))


@pytest.mark.parametrize("threads", [2, 40])
def test_a_low_limit_on_open_files_is_kept_without_shared_memory(threads):
    """Semaphores are what needs /dev/shm, so the program is left with no way to make one."""
    script = (
        "import _multiprocessing, resource; from scorer.__main__ import start;"
        "_multiprocessing.SemLock = None;"
        "resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40)); start()"
    )
    arguments = [item.replace("--threads=2", f"--threads={threads}") for item in ARGUMENTS]
    command = [sys.executable, "-c", script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["files"]["scored"] == FILES
