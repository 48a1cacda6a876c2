"""What users stored with a released version opens whole, and gives the same results."""

import json
import tarfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import scorer

ARCHIVES = ("format1", "format2")
JOBS = {
    ("format1", "job"): "-m linear-classes.onnx --bad-rows job/bad.txt",
    ("format2", "job"): "-m linear-single.onnx --bad-rows job/bad.txt",
    ("format2", "converted"): "-m linear-multilabel.onnx -m linear-regression.onnx "
    "--format parquet",
}


def open_archive(archive):
    return tarfile.open(Path(__file__).with_name(f"{archive}.tar.xz"))


def stored_files(suffix):
    """Pair each archive with the stem of each of its files that has the suffix."""
    pairs = []
    for archive in ARCHIVES:
        with open_archive(archive) as files:
            paths = sorted(map(Path, files.getnames()))
        pairs += [(archive, path.stem) for path in paths if path.suffix == suffix]
    return pairs


@pytest.fixture(autouse=True)
def unpacked(in_scratch_folder, archive):
    with open_archive(archive) as files:
        files.extractall(filter="data")


def assert_released_results(path, name):
    expected = json.loads(Path("expected.json").read_text())[name]
    has_probabilities = any(column.startswith("prob_") for column in expected["results"])
    model = scorer.load(path, "cpu")
    found = model.score(expected["rows"], probabilities=has_probabilities).to_pydict()
    # Each kind of CPU rounds int8 products in its own way.
    tolerance = 0.01 if name.endswith("int8") else 1e-5
    assert list(found) == list(expected["results"])
    for column, values in expected["results"].items():
        for value, released in zip(found[column], values, strict=True):
            assert value == pytest.approx(released, abs=tolerance), column


@pytest.mark.parametrize(("archive", "name"), stored_files(".onnx"))
def test_a_model_file_gives_the_same_results(name, score):
    assert_released_results(f"{name}.onnx", name)
    assert f"{name}.onnx" in score("info", f"{name}.onnx").out


@pytest.mark.parametrize(("archive", "name"), stored_files(".pt"))
def test_a_checkpoint_exports_to_the_same_results(name, score):
    score("export", f"{name}.pt", "-o", "again.onnx")
    assert_released_results("again.onnx", name)


def run_again(score, archive, job):
    options = JOBS[archive, job].split()
    return score("run", f"{job}/in", "-o", f"{job}/out", *options, "--json").json["files"]


@pytest.mark.parametrize(("archive", "job"), JOBS)
def test_receipts_show_that_the_outputs_are_current(score, archive, job):
    # Unpacking gave the inputs new times, which is the one thing that an archive cannot keep.
    for path in Path(job, ".out.score").glob("*.json"):
        stored = json.loads(path.read_text())
        receipt = stored["receipts"][0]
        status = (Path(job, "out", stored["name"]).parent / receipt["source"]).stat()
        receipt["signature"][1:] = [status.st_mtime_ns, status.st_ctime_ns]
        path.write_text(json.dumps(stored))
    files = run_again(score, archive, job)
    assert (files["skipped"], files["scored"]) == (2, 0)
    assert Path("job/bad.txt").read_text() == "6,one cell,too many\n"
    assert Path(job, "out/_SUCCESS").exists()


@pytest.mark.parametrize("archive", ARCHIVES)
def test_receipts_let_changed_inputs_be_scored_again_without_overwrite(score, archive):
    before = pq.ParquetFile("job/out/dt=1/a.parquet").read()
    assert run_again(score, archive, "job")["scored"] == 2
    after = pq.ParquetFile("job/out/dt=1/a.parquet").read()
    assert after.drop_columns("confidence") == before.drop_columns("confidence")
    assert after["confidence"].to_pylist() == pytest.approx(before["confidence"].to_pylist())
