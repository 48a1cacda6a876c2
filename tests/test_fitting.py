import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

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


def test_columns_may_be_named_by_numbers(data):
    frame = data.invent(60).to_pandas().set_axis(range(3), axis=1)
    model = scorer.fit(frame, **QUICK | {"text": 1, "label": 2})
    assert model.score(frame)["prediction"].to_pylist() == frame[2].tolist()


def test_fits_in_several_threads_agree_and_leave_the_callers_state_alone(data):
    table, stderr, random_state = data.invent(60), sys.stderr, torch.get_rng_state()
    with ThreadPoolExecutor(3) as pool:
        models = list(pool.map(lambda _: scorer.fit(table, **QUICK), range(3)))
    assert len({model.file.sha256 for model in models}) == 1
    assert sys.stderr is stderr
    assert torch.equal(torch.get_rng_state(), random_state)


def test_a_weight_is_not_taken_for_a_power_of_the_class_sizes(data):
    with pytest.raises(scorer.ScoreError, match="power from 0 to 2"):
        scorer.fit(data.invent(20), **QUICK | {"settings": {"class_weights": 5}})


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ({"text": ["a"], "label": ["b"]}, {"delimiter": ";"}, "`delimiter` describes a CSV file"),
        ("in.parquet", {"header": False}, "`header=False` describes a CSV file"),
        ("in.parquet", {"overwrite": True}, "no file to replace"),
        ({"text": ["a"], "tag": ["b"]}, {}, "the table has no column 'label'"),
        ({"text": ["a"], "label": ["b", "c"]}, {}, "differ in length"),
        ({"text": [], "label": []}, {}, "it has no rows"),
        ("in.parquet", {"min_agreement": 0.9}, "add `precision`"),
        ("in.parquet", {"teacher": object()}, "`teacher` takes the name of a file"),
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
