import json
import os
import random
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scorer
from scorer.jobs import journal
from scorer.jobs.options import Options
from scorer.jobs.plan import FilePair
from scorer.jobs.state import StateFolder
from scorer.jobs.worker import Worker
from scorer.model.scorers import Scorer
from scorer.storage.places import place_of
from scorer.tables.parquet.shares import divide

# Runs `score`, in small batches that are all journalled, and signals itself at its Nth disk sync.
DOOMED = """
import itertools, os, sys
import scorer.jobs.journal, scorer.model.loaded
from scorer.__main__ import start
scorer.jobs.journal.SEGMENT_SECONDS, scorer.model.loaded.BATCH_BYTES = 0, 2**15
signal, last, count, sync = int(sys.argv.pop()), int(sys.argv.pop()), itertools.count(), os.fsync
os.fsync = lambda file: os.kill(os.getpid(), signal) if next(count) == last else sync(file)
start()
"""


def doomed(arguments, syncs, number):
    command = [sys.executable, "-c", DOOMED, "run", *arguments, str(syncs), str(int(number))]
    return subprocess.run(command, capture_output=True, text=True, timeout=100)


@pytest.fixture
def small_batches(monkeypatch, data, in_scratch_folder):
    monkeypatch.setattr(scorer.model.loaded, "BATCH_BYTES", 2**15)
    pq.write_table(data.invent(6000), "in.parquet", row_group_size=2500)


def interrupted(monkeypatch, after=5, source="in.parquet", **options):
    calls, real = iter(range(after)), Scorer.score_batch

    def failing(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return real(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Scorer, "score_batch", failing)
        scorer.run(source, "out.parquet", threads=1, **options)
    assert not Path("out.parquet").exists()


def rows_of(segment):
    return [int(number) for number in segment.stem.split("-")[1:]]


def assert_same_rows(first, second):
    """A sum may round differently in another batch."""
    pd.testing.assert_frame_equal(*map(pd.read_parquet, (first, second)), rtol=0, atol=1e-6)


def resumed_rows(**options):
    """Finish the run, and check it against one that was never interrupted."""
    summary = scorer.run("in.parquet", "out.parquet", **options)
    whole = scorer.run("in.parquet", "whole.parquet", **options)
    assert_same_rows("out.parquet", "whole.parquet")
    assert (summary.classes, summary.drift) == (whole.classes, whole.drift)
    assert list(Path().glob(".*/*.journal")) == []
    return summary.resumed_rows


@pytest.mark.usefixtures("small_batches")
class TestOneFile:
    def test_a_rerun_takes_up_the_finished_batches(self, monkeypatch):
        interrupted(monkeypatch, probabilities=True, min_confidence=0.9)
        assert 1000 < resumed_rows(probabilities=True, min_confidence=0.9) < 6000

    @pytest.mark.parametrize("batch_bytes", [2**13, 2**17])
    def test_a_rerun_may_cut_other_batches_on_other_threads(self, monkeypatch, batch_bytes):
        monkeypatch.setattr(journal, "SEGMENT_SECONDS", 0)
        interrupted(monkeypatch, after=9)
        segments = sorted(Path().glob(".*/*.journal/*"), key=rows_of)
        segments.pop(2).unlink()
        monkeypatch.setattr(scorer.model.loaded, "BATCH_BYTES", batch_bytes)
        assert resumed_rows(threads=3) == sum(len(range(*rows_of(path))) for path in segments)

    def test_a_segment_ends_early_when_it_grows_large(self, monkeypatch):
        monkeypatch.setattr(journal, "SEGMENT_SECONDS", 1000)
        monkeypatch.setattr(journal, "SEGMENT_BYTES", 1)
        interrupted(monkeypatch)
        assert len(list(Path().glob(".*/*.journal/*"))) > 1

    def test_lists_of_labels_are_resumed_whatever_their_lengths(self, monkeypatch, trained):
        model = trained("--task=multilabel", labels=("good", "bad", "meh"))
        options = {"model": model, "thresholds": {"good": 0.01, "bad": 0.01, "meh": 0.01}}
        interrupted(monkeypatch, **options)
        monkeypatch.setattr(scorer.model.loaded, "BATCH_BYTES", 2**11)
        assert 1000 < resumed_rows(**options) < 6000
        assert pd.read_parquet("out.parquet").prediction.map(len).nunique() > 1

    def test_blank_and_malformed_lines_do_not_shift_resumed_rows(self, monkeypatch):
        lines = [json.dumps(row) for row in pq.read_table("in.parquet").to_pylist()]
        for at in range(5000, 0, -700):
            lines[at:at] = ["", "not an object"]
        Path("in.jsonl").write_text("\n".join(lines))
        options = {"bad_rows": "bad.txt", "source": "in.jsonl"}
        interrupted(monkeypatch, **options)
        monkeypatch.setattr(scorer.model.loaded, "BATCH_BYTES", 2**12)
        assert scorer.run(output="out.parquet", threads=3, **options).resumed_rows > 1000
        scorer.run("in.parquet", "whole.parquet")
        assert_same_rows("out.parquet", "whole.parquet")

    def test_resumed_rows_do_not_count_in_the_rate(self, monkeypatch):
        interrupted(monkeypatch)
        summary = scorer.run("in.parquet", "out.parquet")
        new_rows = summary.rows - summary.resumed_rows
        assert new_rows < 5000
        assert summary.rows_per_second * summary.seconds == pytest.approx(new_rows, rel=0.1)

    def test_shares_of_a_file_that_has_since_changed_are_not_used(self, sentiment):
        state = StateFolder(place_of("out.parquet"), is_folder=False).state_of(
            FilePair(place_of("in.parquet"), place_of("out.parquet"))
        )
        shares = divide(state.files.to_read(), 3)
        assert [share.rows for share in shares] == [
            range(2500),
            range(2500, 5000),
            range(5000, 6000),
        ]
        worker = Worker(sentiment, Options(), is_only_file=True)
        worker.score_share(state, shares[1], threads=2)
        assert resumed_rows() == 2500

        pq.write_table(pq.read_table("in.parquet"), "in.parquet", row_group_size=1000)
        worker.score_share(state, shares[1], threads=2)
        assert resumed_rows() == 0

    def test_other_options_or_another_model_reuse_nothing(self, monkeypatch, trained):
        interrupted(monkeypatch, thresholds={"pos": 0.01})
        interrupted(monkeypatch, model=trained())
        assert resumed_rows() == 0

    def test_changed_text_reuses_nothing(self, monkeypatch):
        interrupted(monkeypatch)
        table = pq.read_table("in.parquet")
        words = [text.split() for text in table["text"].to_pylist()]
        reversed_texts = pa.array([" ".join(reversed(text)) for text in words])
        pq.write_table(
            table.set_column(1, "text", reversed_texts), "in.parquet", row_group_size=2500
        )
        assert resumed_rows() == 0

    def test_a_damaged_segment_is_scored_again(self, monkeypatch):
        monkeypatch.setattr(journal, "SEGMENT_SECONDS", 0)
        interrupted(monkeypatch)
        *_, torn, flipped = sorted(Path().glob(".*/*.journal/*"), key=rows_of)
        torn.write_bytes(torn.read_bytes()[:-50])
        content = bytearray(flipped.read_bytes())
        content[len(content) // 2] ^= 1
        flipped.write_bytes(content)
        assert 0 < resumed_rows() < 1000

    def test_a_crash_between_receipt_and_rename_leaves_the_old_output_ours(self, monkeypatch):
        scorer.run("in.parquet", "out.parquet")
        real = os.replace

        def rename_or_crash(draft, name):
            if Path(name).name == "out.parquet":
                raise KeyboardInterrupt
            real(draft, name)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(os, "replace", rename_or_crash)
            scorer.run("in.parquet", "out.parquet", probabilities=True)
        assert scorer.run("in.parquet", "out.parquet", dry_run=True).files["skipped"] == 1
        assert resumed_rows(probabilities=True) == 6000

    def test_an_input_that_changes_during_the_run_is_not_published(self, monkeypatch):
        real = Scorer.score_batch
        monkeypatch.setattr(
            Scorer, "score_batch", lambda *a: os.utime("in.parquet", (1, 1)) or real(*a)
        )
        with pytest.raises(scorer.ScoreError, match="changed while it was read"):
            scorer.run("in.parquet", "out.parquet")
        assert not Path("out.parquet").exists()

    def test_a_full_disk_is_a_clear_error_and_a_rerun_resumes(self, program):
        def limit():
            resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

        done = program("run", "in.parquet", "-o", "out.csv", code=1, preexec_fn=limit)
        assert b"File too large" in done.stderr
        assert sorted(p.name for p in Path().iterdir() if p.is_file()) == ["in.parquet"]
        summary = json.loads(program("run", "in.parquet", "-o", "out.csv", "--json").stdout)
        assert summary["resumed_rows"] > 0
        program("run", "in.parquet", "-o", "whole.csv")
        assert Path("out.csv").read_bytes() == Path("whole.csv").read_bytes()

    @pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
    def test_a_signal_stops_the_run_and_leaves_no_draft(self, number):
        done = doomed(["in.parquet", "-o", "out.parquet"], 4, number)
        assert (done.returncode, done.stderr) == (130, "score: Stopped before the end.\n")
        assert sorted(p.name for p in Path().iterdir() if p.is_file()) == ["in.parquet"]
        assert resumed_rows() > 0


@pytest.mark.parametrize("seed", range(3))
def test_after_kills_a_rerun_equals_an_uninterrupted_run(seed, data, small_batches):
    Path("in").mkdir()
    Path("in.parquet").rename("in/a.parquet")
    table = data.invent(2000, seed=seed).to_pandas()
    table.to_csv("in/b.csv")
    table.to_json("in/c.jsonl", orient="records", lines=True)
    scorer.run("in", "whole", model="sentiment")
    chance, arguments = random.Random(seed), ["in", "-m", "sentiment", "-o", "out"]
    for _ in range(3):
        assert doomed(arguments, chance.randrange(2, 11), signal.SIGKILL).returncode == -9
        for path in Path("out").glob("[!.]*"):
            assert path.read_bytes() == Path("whole", path.name).read_bytes()
        assert not Path("out/_SUCCESS").exists()
    scorer.run("in", "out", model="sentiment")
    found, expected = (
        {p.name: p.read_bytes() for p in Path(d).iterdir()} for d in ("out", "whole")
    )
    assert found == expected
