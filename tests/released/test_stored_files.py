"""What users stored with a released version opens whole, and gives the same results."""

import json
import tarfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import scorer

ARCHIVE = Path(__file__).with_name("format1.tar.xz")
TRAINED = [
    "linear",
    "linear-classes",
    "linear-pair",
    "multihot",
    "sequence",
    "sequence-pair",
    "transformer",
]
JOB = ("run", "job/in", "-m", "linear-classes.onnx", "-o", "job/out", "--bad-rows", "job/bad.txt")


@pytest.fixture(autouse=True)
def unpacked(in_scratch_folder):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(filter="data")


def assert_released_results(path, name, tolerance=1e-5):
    expected = json.loads(Path("expected.json").read_text())[name]
    found = scorer.load(path, "cpu").score(expected["rows"], probabilities=True).to_pydict()
    assert list(found) == list(expected["results"])
    for column, values in expected["results"].items():
        assert found[column] == pytest.approx(values, abs=tolerance), column


@pytest.mark.parametrize("name", [*TRAINED, "imported"])
def test_a_model_file_gives_the_same_results(name, score):
    assert_released_results(f"{name}.onnx", name)
    assert f"{name}.onnx" in score("info", f"{name}.onnx").out


def test_an_int8_model_file_gives_the_same_results_on_any_kind_of_cpu():
    assert_released_results("imported-int8.onnx", "imported-int8", tolerance=0.01)


@pytest.mark.parametrize("name", TRAINED)
def test_a_checkpoint_exports_to_the_same_results(name, score):
    score("export", f"{name}.pt", "-o", "again.onnx")
    assert_released_results("again.onnx", name)


def test_receipts_show_that_the_outputs_are_current(score):
    # Unpacking gave the inputs new times, which is the one thing that an archive cannot keep.
    for path in Path("job/.out.score").glob("*.json"):
        stored = json.loads(path.read_text())
        status = Path("job/in", stored["name"]).stat()
        stored["receipts"][0]["signature"][1:] = [status.st_mtime_ns, status.st_ctime_ns]
        path.write_text(json.dumps(stored))
    files = score(*JOB, "--json").json["files"]
    assert (files["skipped"], files["scored"]) == (2, 0)
    assert Path("job/bad.txt").read_text() == "6,one cell,too many\n"
    assert Path("job/out/_SUCCESS").exists()


def test_receipts_let_changed_inputs_be_scored_again_without_overwrite(score):
    before = pq.ParquetFile("job/out/dt=1/a.parquet").read()
    assert score(*JOB, "--json").json["files"]["scored"] == 2
    after = pq.ParquetFile("job/out/dt=1/a.parquet").read()
    assert after.drop_columns("confidence") == before.drop_columns("confidence")
    assert after["confidence"].to_pylist() == pytest.approx(before["confidence"].to_pylist())
