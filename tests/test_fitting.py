import os
import pickle
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scorer

QUICK = {"text": "text", "label": "label", "settings": {"search": False}}


def test_a_model_is_fitted_on_a_frame_and_written_only_when_saved(data):
    frame = data.invent(200).to_pandas()
    frame["notes"] = [{"a": 1}, "two", 3.0, None] * 50
    frame["text"] = frame["text"].astype(object)
    frame.loc[0, "text"] = 12345
    model = scorer.fit(frame, validation=data.invent(40, seed=1), **QUICK)
    assert not list(Path().iterdir())
    assert (model.manifest.training["rows"], model.manifest.validation["rows"]) == (200, 40)
    assert model.score(["superb", "awful"])["prediction"].to_pylist() == ["good", "bad"]

    pickle.loads(pickle.dumps(model)).save("m.onnx")
    assert scorer.load("m.onnx").file.sha256 == model.file.sha256
    Path("other.onnx").write_text("not a model")
    with pytest.raises(scorer.ScoreError, match="`overwrite=True`"):
        model.save("other.onnx")


def test_a_table_and_its_file_give_one_model_with_the_files_permissions(data):
    table = data.invent(200)
    pq.write_table(table, "in.parquet")
    Path("in.parquet").chmod(0o600)
    model = scorer.fit("in.parquet", **QUICK)
    model.save("m.onnx")
    assert Path("m.onnx").stat().st_mode & 0o777 == 0o600
    assert scorer.fit(pl.from_arrow(table), "n.onnx", **QUICK).file.sha256 == model.file.sha256
    assert sorted(os.listdir()) == ["in.parquet", "m.onnx", "n.onnx", "n.pt"]  # noqa: PTH208


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ({"text": ["a"], "label": ["b"]}, {"delimiter": ";"}, "`delimiter` describes a CSV file"),
        ("in.parquet", {"header": False}, "`header=False` describes a CSV file"),
        ("in.parquet", {"overwrite": True}, "no file to replace"),
        ({"text": ["a"], "tag": ["b"]}, {}, "the table has no column 'label'"),
        ({"text": ["a"], "label": ["b", "c"]}, {}, "differ in length"),
        ({"text": [], "label": []}, {}, "it has no rows"),
        ([("a", "b")], {}, "a list, and not a table"),
    ],
)
def test_fit_names_a_mistake(data, rows, options, message):
    pq.write_table(data.invent(4), "in.parquet")
    with pytest.raises(scorer.ScoreError, match=message):
        scorer.fit(rows, **QUICK, **options)


def test_a_model_scores_any_arrow_stream(sentiment):
    table = pa.table({"id": [1, 2, 3], "text": ["a wonderful film", None, "an awful film"]})
    streams = [duckdb.connect().from_arrow(table), table.to_reader(), pl.Series(table["text"])]
    for stream in streams:
        assert sentiment.score(stream)["prediction"].to_pylist() == ["pos", None, "neg"]
