import json
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import MagicMock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scorer
from scorer.jobs.options import Options

SLOW = "model=sequence cell=none embedding=4 attention=self attention_size=64 epochs=1"


def isolation():
    """A Ray head may only be started where it can reach nothing but loopback."""
    for command in (["unshare", "-n"], ["unshare", "-rn"]):
        if shutil.which("unshare") and not subprocess.run([*command, "true"]).returncode:
            return command
    pytest.skip("needs a network namespace")


def test_two_workers_share_a_file_and_give_the_local_result_though_one_dies(tree, trained):
    command = [*isolation(), sys.executable, Path(__file__).with_name("ray_scenario.py")]
    model = trained(SLOW)
    slow = [f"{'the film was great ' * 124} {n}" for n in range(1200)]
    pq.write_table(pa.table({"text": slow}), "in/slow.parquet", row_group_size=600)
    median = scorer.run("in/dt=1", "trial", model=model, where="good>0").percentiles["good"]["50"]
    where = f"good>{median}"
    command += [model, f"--where={where}", "--rejects=rejects"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    assert "died; resuming it" in done.stderr
    assert (summary["rows"], summary["files"]["scored"]) == (1233, 4)
    assert 0 < summary["resumed_rows"] < 600
    seen = json.loads(Path("seen.json").read_text())
    assert seen["demand"] == {"CPU": 1}
    first, second = seen["rows_reached"]
    assert 0 < first < 600 < second < 1200

    assert (
        scorer.run("in", "out", model=model, where=where, rejects="rejects").files["skipped"] == 4
    )
    local = scorer.run("in", "local-out", model=model, where=where, rejects="local-rejects")
    assert 0 < summary["kept"] == local.kept < 1233
    assert summary["percentiles"] == local.percentiles
    for folder in ("out", "rejects"):
        found, expected = (
            {p.relative_to(d): p.read_bytes() for p in Path(d).rglob("*") if p.is_file()}
            for d in (folder, f"local-{folder}")
        )
        assert found == expected


def test_a_cluster_with_no_cores_is_asked_for_actors_that_fit_any_node(monkeypatch, sentiment):
    from scorer.jobs import cluster

    nodes, ray = [{"memory": 1}], MagicMock()
    monkeypatch.setattr(cluster, "ray", ray)
    monkeypatch.setattr(cluster, "_nodes", lambda: nodes)
    factory = cluster.ActorFactory(sentiment.scorer, Options(device="cuda"), is_only_file=True)
    assert factory.room() == 0
    factory.start(files=None)
    nodes.append({"CPU": 6, "GPU": 2})
    factory.start(files=None)
    asked = [call.kwargs for call in ray.remote.return_value.options.call_args_list]
    assert asked == [{"num_cpus": 1, "num_gpus": 1}, {"num_cpus": 3, "num_gpus": 1}]
    assert factory.room() == 2


def test_score_never_starts_a_cluster(tree, nightly):
    assert "never starts one" in nightly("--ray", "local", code=2).err


def test_a_numbered_gpu_is_refused_before_connecting(tree, nightly, monkeypatch):
    monkeypatch.setattr("scorer.jobs.cluster.ray", None)
    said = nightly("--ray=127.0.0.1:6399", "--device=cuda:1", code=2).err
    assert "use --device cuda," in said
