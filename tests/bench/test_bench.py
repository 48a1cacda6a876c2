import copy
import json
import xml.etree.ElementTree as ET
from pathlib import Path
from types import SimpleNamespace

import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import scorer
from scorer.bench import latency
from scorer.bench.measure import write_generated
from scorer.bench.report import describe_regression, regressions
from scorer.model.file import open_model

QUICK = "--seconds=0.01", "--device=cpu"


@pytest.fixture
def no_cold_start(monkeypatch):
    monkeypatch.setattr("scorer.bench.measure._cold_start", lambda model: 0.5)


@pytest.fixture(scope="module")
def report(program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bench")
    shown = program("bench", *QUICK, "-o", folder / "out.json", "--plot", folder / "out.svg").stdout
    return json.loads((folder / "out.json").read_text()) | {"shown": shown, "folder": folder}


def test_a_report_has_every_figure_a_table_and_a_plot(report):
    cpu = report["devices"]["cpu"]
    assert [point["batch_size"] for point in cpu["latency"]] == [1, 4, 16, 64, 256, 1024, 4096]
    assert all(0 < p["p50_ms"] <= p["p95_ms"] <= p["p99_ms"] for p in cpu["latency"])
    assert list(cpu["stage_microseconds"]) == ["read", "tokenize", "model", "write"]
    assert min(*cpu["stage_microseconds"].values(), cpu["job"]["rows_per_second"]) > 0
    assert min(cpu["cold_start"]["seconds"], report["hardware"]["cores"]) > 0
    assert report["versions"]["pyarrow"] == pyarrow.__version__
    assert f"{cpu['latency'][0]['p99_ms']:,.3f}".encode() in report["shown"]
    assert {"cpu p50", "4,096"} <= set(ET.parse(report["folder"] / "out.svg").getroot().itertext())


def test_the_time_of_a_job_is_projected_from_its_rate_and_its_start(score, no_cold_start):
    done = score("bench", *QUICK, "--batch-sizes=1", "--rows=1000000", "--json")
    cpu = done.json["devices"]["cpu"]
    seconds = 0.5 + 1_000_000 / cpu["job"]["rows_per_second"]
    assert cpu["projection"] == {"rows": 1_000_000, "seconds": pytest.approx(seconds)}
    assert "1 or more" in score("bench", "--rows=0", code=2).err


def test_the_serial_share_is_the_sum_of_its_parts(report):
    cutting, ordering, total = report["devices"]["cpu"]["serial_share"].values()
    assert 0 < min(cutting, ordering) < total == cutting + ordering < 1
    assert f"{total:.1%}".encode() in report["shown"]


def test_percentiles_leave_out_the_warm_up_and_sizes_that_are_too_slow(monkeypatch):
    clock, batches = SimpleNamespace(now=0.0), []

    def score(batch):
        batches.append(batch)
        clock.now += len(batch) * (0.1 if len(batches) == 1 else 0.001)

    monkeypatch.setattr(latency, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    found = latency.latencies(SimpleNamespace(score=score), [["a", "b"]], [1, 8, 9000], 1)
    assert [(p["batch_size"], round(p["p99_ms"], 6)) for p in found] == [(1, 1), (8, 8)]
    assert [round(point["rows_per_second"]) for point in found] == [1000, 1000]
    assert all(len(set(batch)) == len(batch) for batch in batches)


def test_only_a_change_beyond_the_noise_is_a_regression(report):
    old, new = copy.deepcopy(report), copy.deepcopy(report)
    before, after = (r["devices"]["cpu"]["latency"][0] for r in (old, new))
    before |= {"p50_ms": 1.0, "noise": 0.05}
    after |= {"p50_ms": 1.29, "noise": 0.05}
    assert regressions(old, new, 0.2) == []
    after["p50_ms"] = 1.31
    new["devices"]["cpu"]["job"]["rows_per_second"] /= 1000
    figures = [item["figure"] for item in regressions(old, new, 0.2)]
    assert figures == ["cpu p50 at batch 1", "cpu time for a file"]
    assert regressions(new, old, 0.2) == []


def test_a_regression_exits_3_and_still_reports(report, score, no_cold_start):
    old = json.loads((report["folder"] / "out.json").read_text())
    old["devices"]["cpu"]["cold_start"] = {"seconds": 0.1, "noise": 0}
    Path("old.json").write_text(json.dumps(old))
    done = score("bench", *QUICK, "--batch-sizes=1", "--baseline=old.json", "--json", code=3)
    assert "cpu cold start is 400% worse" in done.err
    assert "cpu cold start" in [item["figure"] for item in done.json["regressions"]]
    assert "baseline" in score("bench", "--baseline=old.json", "-o", "old.json", code=2).err
    assert "did not measure" in score("bench", "--baseline=old.json", "--device=cuda", code=1).err


@pytest.mark.parametrize("content", ["", "[]", '{"devices": {"cpu": {}}}', '{"rows": 3}'])
def test_a_wrong_baseline_gets_a_clear_error(score, content):
    Path("old.json").write_text(content)
    assert "not a report" in score("bench", "--baseline=old.json", code=1).err


def test_it_measures_a_users_file_and_leaves_nothing_beside_it(score, data, trained, no_cold_start):
    rows, bodies = data.pairs(40)
    pyarrow.csv.write_csv(rows.append_column("prediction", rows["label"]), "rows.csv")
    pq.write_table(bodies, "bodies.parquet")
    options = "-m", trained(pairs=True), "--join=bodies.parquet", "--on=key", "--batch-sizes=64,2"
    found = score("bench", "rows.csv", *QUICK, *options, "--json").json
    assert found["input"] == {"name": "rows.csv", "mean_bytes": 27 + 90}
    assert [point["batch_size"] for point in found["devices"]["cpu"]["latency"]] == [2, 64]
    assert sorted(path.name for path in Path().iterdir()) == ["bodies.parquet", "rows.csv"]


def test_generated_rows_are_as_long_as_the_training_rows(trained):
    manifest = open_model(trained()).manifest
    write_generated(manifest, Path("rows.parquet"))
    texts = pq.read_table("rows.parquet")["text"].to_pylist()[:5000]
    mean = sum(len(text.split()) for text in texts) / len(texts)
    assert mean == pytest.approx(manifest.training["mean_words"], rel=0.1)


def test_it_tries_cuda_too_and_leaves_out_a_gpu_with_wrong_results(program, cuda_placement):
    """The stub libraries compute nothing, so they stand for a faulty GPU."""
    options = "--seconds=0.01", "--batch-sizes=1", "--json"
    done = program("bench", *options, before=[*cuda_placement, "--exec"])
    assert list(json.loads(done.stdout)["devices"]) == ["cpu"]
    assert b"Left out cuda. cuda:0 disagrees" in done.stderr


def test_a_batch_size_that_became_too_slow_is_a_regression(report):
    new = copy.deepcopy(report)
    new["devices"]["cpu"]["too_slow"] = [new["devices"]["cpu"]["latency"].pop()["batch_size"]]
    [found] = regressions(report, new, 0.2)
    assert (found["figure"], found["change"]) == ("cpu p50 at batch 4096", None)
    assert "too slow to measure" in describe_regression(found)


def test_a_baseline_of_another_model_or_machine_is_named(report, score, no_cold_start):
    old = json.loads((report["folder"] / "out.json").read_text())
    old |= {"model": "triage.onnx", "model_sha256": "0", "hardware": {}}
    old["devices"]["cpu"]["job"] |= {"noise": 1e6, "peak_memory_mib": None}
    old["devices"]["cpu"]["cold_start"]["noise"] = 1e6
    Path("old.json").write_text(json.dumps(old))
    done = score("bench", *QUICK, "--batch-sizes=3", "--baseline=old.json", "--json")
    assert done.json["baseline_differences"] == [
        "The baseline is of a different model (triage.onnx).",
        "The baseline was measured on a different machine or system.",
    ]
    assert "different model (triage.onnx)" in done.err
    assert "no cpu latency to compare at batch 3" in done.err
    assert "cannot read" not in done.err


@pytest.mark.parametrize("option", ["--plot=file/plot.svg", "--output=file/report.json"])
def test_an_output_that_cannot_be_written_fails_before_the_measuring(score, option):
    Path("file").touch()
    said = score("bench", *QUICK, option, code=1).err
    assert "cannot be written" in said
    assert "Measuring" not in said


def test_it_says_when_the_model_cannot_read_the_file_or_it_is_too_small(score, no_cold_start):
    Path("in.csv").write_text("text\n这家酒店的房间很干净而且服务非常好\nwonderful\n")
    said = score("bench", "in.csv", *QUICK, "--batch-sizes=1").err
    assert "cannot read 1 of the first 2" in said
    assert "in.csv is so small" in said


def test_a_model_that_has_no_file_can_be_measured(data, monkeypatch):
    monkeypatch.setattr("scorer.bench.measure.ROUNDS", 1)
    model = scorer.fit(data.invent(100), text="text", label="label", settings={"search": False})
    report = scorer.benchmark(model=model, seconds=0.01, batch_sizes=[1], device="cpu")
    assert report["model_sha256"] == model.file.sha256
    assert report["devices"]["cpu"]["cold_start"]["seconds"] > 0


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (None, {"backslash_escapes": True}, "describes a file"),
        ("in.parquet", {"encoding": "cp1252"}, "describes a text file"),
        ("in.parquet", {"max_drift": 0.1}, "no meaning for a benchmark"),
        (None, {"tolerance": float("nan"), "baseline": "old.json"}, "from 0 to 1"),
    ],
)
def test_a_keyword_that_would_do_nothing_is_refused(data, source, options, message):
    pq.write_table(data.invent(4), "in.parquet")
    with pytest.raises(scorer.ScoreError, match=message):
        scorer.benchmark(source, **options)
