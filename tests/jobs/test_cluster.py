import json
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scorer

SLOW = "model=sequence cell=none embedding=4 attention=self attention_size=64 epochs=1"


def isolation():
    """A Ray head may only be started where it can reach nothing but loopback."""
    for command in (["unshare", "-n"], ["unshare", "-rn"]):
        if shutil.which("unshare") and not subprocess.run([*command, "true"]).returncode:
            return command
    pytest.skip("needs a network namespace")


def test_a_cluster_gives_the_local_result_though_a_worker_dies(tree, trained):
    command = [*isolation(), sys.executable, Path(__file__).with_name("ray_scenario.py")]
    model = trained(SLOW)
    slow = [f"{'the film was great ' * 124} {n}" for n in range(900)]
    pq.write_table(pa.table({"text": slow}), "in/slow.parquet")
    done = subprocess.run([*command, model, "1"], capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    assert "died; resuming it" in done.stderr
    assert (summary["rows"], summary["files"]["scored"]) == (933, 4)
    assert 0 < summary["resumed_rows"] < 900

    assert scorer.run("in", "out", model=model).files["skipped"] == 4
    scorer.run("in", "local", model=model)
    found, expected = (
        {p.relative_to(d): p.read_bytes() for p in Path(d).rglob("*") if p.is_file()}
        for d in ("out", "local")
    )
    assert found == expected


def test_score_never_starts_a_cluster(tree, nightly):
    assert "never starts one" in nightly("--ray", "local", code=2).err
