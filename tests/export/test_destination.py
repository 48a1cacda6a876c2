import os
import pickle
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from scorer import fitting
from scorer.errors import ScoreError
from scorer.export import tracing
from scorer.export.destination import Destination
from scorer.export.sources import export_model

COLUMNS = {"text": "text", "label": "label"}


@pytest.fixture
def old_pair(trained):
    for suffix in (".onnx", ".pt"):
        shutil.copy(trained().with_suffix(suffix), f"m{suffix}")
    return pair()


def pair():
    return Path("m.onnx").read_bytes(), Path("m.pt").read_bytes()


@pytest.mark.parametrize("name", ["m.onnx", "m.pt"])
def test_a_foreign_file_is_refused_before_the_data_is_read(name):
    Path(name).write_text("mine")
    with pytest.raises(ScoreError, match="overwrite"):
        fitting.train("absent.csv", "m.onnx", **COLUMNS)
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [(name, "mine")]


def test_export_replaces_a_foreign_file_only_on_request(old_pair):
    Path("m.onnx").write_text("mine")
    with pytest.raises(ScoreError, match="overwrite"):
        export_model("m.pt", "m.onnx")
    export_model("m.pt", "m.onnx", overwrite=True)
    assert pair() == old_pair


def test_a_failed_export_keeps_the_old_pair_and_the_new_training(old_pair, data, monkeypatch):
    def fail(*_):
        raise ScoreError("no graph")

    pq.write_table(data.invent(60, ("good", "meh")), "in.parquet")
    with monkeypatch.context() as patched, pytest.raises(ScoreError, match="no graph"):
        patched.setattr(tracing, "trace", fail)
        fitting.train("in.parquet", "m.onnx", **COLUMNS)
    assert pair() == old_pair

    waiting = Path("m.unexported.pt").read_bytes()
    assert export_model("m.unexported.pt", "m.onnx").labels.names == ["good", "meh"]
    assert Path("m.pt").read_bytes() == waiting
    assert sorted(os.listdir()) == ["in.parquet", "m.onnx", "m.pt"]  # noqa: PTH208


def test_no_step_of_a_replacement_mixes_two_trainings(monkeypatch):
    for name, content in {"m.onnx": "old", "m.pt": "old", "m.unexported.pt": "new"}.items():
        Path(name).write_text(content)
    states, replace = [], Path.replace

    def watched(source, target):
        states.append({path.read_text() for path in map(Path, ["m.onnx", "m.pt"]) if path.exists()})
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", watched)
    Destination(Path("m.onnx")).publish(b"new", Path("m.unexported.pt"))
    assert (states, pair()) == ([{"old"}, {"new"}], (b"new", b"new"))


def test_a_checkpoint_that_another_export_leaves_behind_is_kept_and_named(old_pair, caplog):
    Destination(Path("m.onnx")).publish(b"imported", None)
    assert pair() == (b"imported", old_pair[1])
    assert "m.pt belongs to an earlier model" in caplog.text


def test_a_fitted_model_stays_private_after_its_training_file_is_gone(data):
    pq.write_table(data.invent(60), "in.parquet")
    Path("in.parquet").chmod(0o600)
    model = fitting.fit("in.parquet", settings={"search": False}, **COLUMNS)
    Path("in.parquet").unlink()
    pickle.loads(pickle.dumps(model)).save("m.onnx")
    assert Path("m.onnx").stat().st_mode & 0o777 == 0o600


def test_private_rows_give_a_private_model(old_pair, data):
    pq.write_table(data.invent(60), "in.parquet")
    Path("in.parquet").chmod(0o600)
    fitting.train("in.parquet", "m.onnx", **COLUMNS)
    assert [Path(name).stat().st_mode & 0o777 for name in ("m.onnx", "m.pt")] == [0o600] * 2
