import json
import pickle
from collections import UserDict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import MappingProxyType

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import scorer
from scorer.compute.arrays import from_strings
from scorer.model import sessions
from scorer.text.inputs import Inputs

TEXTS = ["A wonderful, moving film.", None, "Dreadful. A waste of money.", " \u00a0\n", "zzqq"]


def test_built_in_model_tells_praise_from_blame_and_gives_blanks_no_prediction(sentiment):
    rows = sentiment.score(TEXTS, probabilities=True).to_pylist()
    assert [row["prediction"] for row in rows[:4]] == ["pos", None, "neg", None]
    assert rows[0]["confidence"] == rows[0]["prob_pos"] > 0.9
    assert rows[2]["prob_pos"] + rows[2]["prob_neg"] == pytest.approx(1)
    assert set(rows[1].values()) == set(rows[4].values()) == {None}


@pytest.mark.parametrize(
    "wrap",
    [
        tuple,
        iter,
        pa.array,
        pd.Series,
        pl.Series,
        lambda texts: np.array(texts, object),
        lambda texts: np.array(texts, object)[:, None],
        lambda texts: np.array([text or "" for text in texts]),
        lambda texts: pl.Series(texts, dtype=pl.Categorical),
        lambda texts: pa.array(texts).dictionary_encode(),
        lambda texts: pd.Series(texts, dtype="category"),
        lambda texts: [float("nan") if text is None else text for text in texts],
        lambda texts: pa.array(texts, pa.string_view()),
        lambda texts: pa.chunked_array([texts[:2], texts[2:]]),
        lambda texts: pa.table({"id": range(5), "body": texts}),
        lambda texts: pa.record_batch({"text": texts, "other": texts[::-1]}),
        lambda texts: pd.DataFrame({"n": range(5), "body": texts}),
        lambda texts: pl.DataFrame({"text": texts}),
        lambda texts: UserDict({"id": range(5), "text": texts}),
        lambda texts: MappingProxyType({"text": np.array(texts, object)}),
    ],
)
def test_every_container_gives_the_same_table(sentiment, wrap):
    assert sentiment.score(wrap(TEXTS)) == sentiment.score(TEXTS)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(3, name="row"),
        pd.RangeIndex(10, 4, -2),
        pd.Index([7, 9, 11], name="id"),
        pd.Index([1, 2, 4]),
        pd.Index([5, 5, 5]),
        pd.Index(["c", None, "a"], name="prediction"),
        pd.Index([0.5, 1.5, 0.5], name=0),
        pd.CategoricalIndex(["x", "y", "x"]),
        pd.MultiIndex.from_tuples([("a", 2), ("a", 1), ("b", 1)], names=["shop", None]),
        pd.date_range("2024-03-30", periods=3, tz="Europe/Paris", name="day"),
        pd.period_range("2024-01", periods=3, freq="M"),
        pd.interval_range(0, 3),
    ],
)
def test_results_keep_the_index_of_pandas_data(sentiment, index):
    frame = pd.DataFrame({"text": [TEXTS[0], TEXTS[2], TEXTS[0]]}, index=index)
    for data in (frame, frame.text, frame[1:2], frame[:0]):
        results = sentiment.score(data).to_pandas()
        assert list(results) == ["prediction", "confidence"]
        assert results.index.equals(data.index) and results.index.names == data.index.names
    assigned = frame.assign(label=sentiment.score(frame).to_pandas().prediction)
    assert assigned.label.tolist() == ["pos", "neg", "pos"]


def test_an_evenly_spaced_index_adds_no_column(sentiment):
    series = pd.Series(TEXTS).iloc[[0, 2, 4]]
    assert sentiment.score(series) == sentiment.score(TEXTS[::2])


def test_an_index_that_arrow_cannot_keep_is_refused(sentiment):
    with pytest.raises(scorer.ScoreError, match="reset_index"):
        sentiment.score(pd.Series(TEXTS[:2], index=[1, "a"]))


@pytest.mark.parametrize("odd", [{"body": "good"}, {}, {1: object()}, ["good"], [1, "a"], {"a"}])
def test_a_dict_or_a_list_is_not_a_text(sentiment, odd):
    for texts in ([odd], ["good", odd], [None, odd], pd.Series(["good", odd])):
        with pytest.raises(scorer.ScoreError, match=r"as (a )?str"):
            sentiment.score(texts)


@pytest.mark.parametrize("orient", ["dict", "index", "split"])
def test_the_keys_of_a_dict_are_never_scored(sentiment, orient):
    frame = pd.DataFrame({"text": ["good", "bad"]}, index=["a", "b"])
    for data in (frame.to_dict(orient), UserDict(frame.to_dict(orient)), frame.text.to_dict()):
        with pytest.raises(scorer.ScoreError):
            sentiment.score(data)


@pytest.mark.parametrize("wrap", [dict, pa.table, pd.DataFrame, pl.DataFrame])
def test_a_dotted_name_reaches_a_nested_field(sentiment, wrap):
    reviews = [None if text is None else {"en": {"body": text}, "stars": 1} for text in TEXTS]
    data = wrap({"title": ["a"] * 5, "review": reviews})
    assert sentiment.score(data, text="Review.en.body") == sentiment.score(TEXTS)
    for name, message in [("review.en", "not text"), ("review.fr", "no column 'review.fr'")]:
        with pytest.raises(scorer.ScoreError, match=message):
            sentiment.score(data, text=name)


def test_odd_values(sentiment):
    assert sentiment.score([]).schema == sentiment.score("one text").schema
    assert sentiment.score(["good \ud83d", 42]) == sentiment.score(["good", "42"])
    with pytest.raises(scorer.ScoreError, match="not text"):
        sentiment.score([["a"], ["b"]])
    with pytest.raises(scorer.ScoreError, match="'a', 'b' with `text`"):
        sentiment.score(pa.table({"a": ["x"], "b": ["y"]}))


def test_a_numpy_text_is_read_past_a_nul(sentiment):
    texts = ["good\0but dreadful, awful and boring"]
    expected = sentiment.score(texts)
    assert expected["prediction"].to_pylist() == ["neg"]
    assert sentiment.score(np.array(texts)) == sentiment.score(np.array(texts, "S")) == expected


def test_a_pair_model_takes_the_rows_of_a_matrix(trained):
    model, pairs = scorer.load(trained(pairs=True)), [("aa bb", "aa bb cc"), ("dd", None)]
    assert model.score(np.array(pairs, object)) == model.score(pairs)


def test_a_column_may_be_named_as_pandas_names_it(sentiment):
    frame, expected = pd.DataFrame([["awful", "superb"]]), sentiment.score(["superb"])
    assert sentiment.score(frame, text=1) == expected
    assert sentiment.score(frame, text=frame.columns[1:]) == expected
    with pytest.warns(UserWarning, match="`text` has no effect") as caught:
        sentiment.score(["superb"], text="body")
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("odd", "said"),
    [
        ({"text": "good"}, "each column as a list"),
        (None, "give a list of texts"),
        (Path("reviews.csv"), "`scorer.run` for a file"),
        (pl.LazyFrame({"text": ["good"]}), "collect its rows"),
        (pa.array([b"\xff" * 8], pa.binary(8)), "not text"),
    ],
)
def test_data_that_has_no_rows_to_read_is_refused(sentiment, odd, said):
    with pytest.raises(scorer.ScoreError, match=said):
        sentiment.score(odd)


@pytest.mark.parametrize(
    "keyword",
    [{"thresholds": 0.3}, {"thresholds": {"pos": "0.3"}}, {"min_confidence": None}, {"prefix": 1}],
)
def test_a_keyword_of_the_wrong_type_is_named(sentiment, keyword):
    with pytest.raises(scorer.ScoreError, match=f"^`{next(iter(keyword))}` takes"):
        sentiment.score(["good"], **keyword)


@pytest.mark.parametrize("threads", [0, 1.5, "2"])
def test_threads_must_be_a_count(threads):
    with pytest.raises(scorer.ScoreError, match="`threads` must be 1 or more"):
        scorer.load(threads=threads)


def test_a_row_scores_the_same_alone_and_in_any_batch(sentiment, data):
    texts = data.invent(30_000)["text"].to_pylist()
    texts[::3000] = [" ".join(texts[: 10 * k + 1]) for k in range(0, 1000, 100)]
    whole = sentiment.score(texts)["confidence"].to_numpy()
    backward = scorer.load(threads=1).score(texts[::-1])["confidence"].to_numpy()[::-1]
    alone = [sentiment.score([text])["confidence"][0].as_py() for text in texts[::500]]
    np.testing.assert_allclose(backward, whole, atol=1e-5, rtol=0)
    np.testing.assert_allclose(alone, whole[::500], atol=1e-5, rtol=0)


def test_a_model_can_be_pickled_and_shared_between_threads(trained, data):
    path = Path("moved.onnx")
    path.write_bytes(trained().read_bytes())
    model = scorer.load(path)
    stored = pickle.dumps(model)
    path.unlink()
    parts = [data.invent(200, seed=seed)["text"] for seed in range(24)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(pickle.loads(stored).score, parts)) == list(map(model.score, parts))


def test_thresholds_move_the_decision_and_min_confidence_abstains(trained, data):
    model, texts = scorer.load(trained()), [*data.invent(50)["text"].to_pylist(), "the film"]
    plain = model.score(texts, probabilities=True).to_pandas()
    for threshold in (plain.prob_good.quantile(0.2), plain.prob_good.quantile(0.8)):
        moved = model.score(texts, thresholds={"Good": threshold}).to_pandas()
        chosen = plain.prob_good >= threshold
        assert moved.prediction.tolist() == np.where(chosen, "good", "bad").tolist()
        assert (
            moved.confidence.tolist() == np.where(chosen, plain.prob_good, plain.prob_bad).tolist()
        )
    floor = plain.confidence.median()
    unsure = model.score(texts, min_confidence=floor).to_pandas()
    assert unsure.prediction.isna().tolist() == (plain.confidence < floor).tolist()
    with pytest.raises(scorer.ScoreError, match="'bad', 'good'"):
        model.score(texts, thresholds={"fine": 0.1})


def test_a_row_alone_gets_the_result_that_it_has_among_others(trained, sentiment):
    texts = ["A great film", "", " ", "zqxjk", "awful \ud800 caf\u00e9", "12.3.2020", None]
    for model in (sentiment, scorer.load(trained(labels=("good", "bad", "meh")))):
        together = model.score(texts * 3, probabilities=True)
        for row, text in enumerate(texts):
            alone = model.score([text], probabilities=True)
            assert alone.schema == together.schema
            assert alone.to_pylist()[0] == pytest.approx(together.to_pylist()[row], abs=1e-6)


@pytest.mark.parametrize("options", ["", "--task=multilabel"])
def test_many_rows_in_memory_are_decided_in_batches(trained, data, monkeypatch, options):
    model = scorer.load(trained(options, labels=("good", "bad", "meh")), threads=2)
    frame = data.invent(100).to_pandas().set_index("label")
    expected = model.score(frame, probabilities=True).to_pandas()
    monkeypatch.setattr(model, "batch_rows", 7)
    monkeypatch.setattr(model, "_run_on_every_thread", None)  # It would hold every row's scores.
    found = model.score(frame, probabilities=True).to_pandas()
    pd.testing.assert_frame_equal(found, expected, atol=1e-6)


def test_any_client_can_run_the_file_on_its_probes(sentiment):
    onnx.checker.check_model(onnx.load_from_string(sentiment.file.content), full_check=True)
    session = onnxruntime.InferenceSession(sentiment.file.content, None, ["CPUExecutionProvider"])
    probes = json.loads(session.get_modelmeta().custom_metadata_map["score.manifest"])["probes"]
    feed = {name: np.int32(values) for name, values in probes["inputs"].items()}
    np.testing.assert_allclose(session.run(None, feed)[0], probes["probabilities"], atol=1e-5)
    inputs = Inputs(sentiment.manifest.tokenizer, [from_strings(probes["texts"][0])])
    assert inputs.feed(np.arange(len(inputs)))["ids_0"].tolist() == probes["inputs"]["ids_0"]


def test_a_damaged_model_gets_a_clear_error(trained, score):
    content = trained().read_bytes()
    damaged = [b"", b"not a model", content[:100], content[:-1]]
    for at in np.linspace(200, len(content) - 1, 25, dtype=int):
        damaged.append(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])
    for bad in damaged:
        Path("bad.onnx").write_bytes(bad)
        assert "damaged" in score("predict", "hello", "-m", "bad.onnx", code=1).err


def test_a_newer_format_asks_for_an_upgrade(trained, score):
    newer = trained().read_bytes().replace(b'"format_version":1', b'"format_version":9')
    Path("new.onnx").write_bytes(newer)
    assert "upgrade score" in score("info", "new.onnx", code=1).err


def test_other_tools_may_add_metadata(trained):
    model = onnx.load(trained())
    model.metadata_props.add(key="registry", value="v7")
    onnx.save(model, "tagged.onnx")
    assert scorer.load("tagged.onnx").file.sha256 == scorer.load(trained()).file.sha256


def test_a_batch_is_halved_when_memory_runs_out(sentiment, data, monkeypatch):
    texts, real = data.invent(100)["text"], sessions.Session.run
    expected = sentiment.score(texts)["confidence"]

    def cramped(session, feed):
        if len(feed["ids_0"]) > 7:
            raise MemoryError
        return real(session, feed)

    monkeypatch.setattr(sessions.Session, "run", cramped)
    np.testing.assert_allclose(sentiment.score(texts)["confidence"], expected, atol=1e-5)
