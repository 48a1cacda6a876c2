import json
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import scorer
from scorer.evaluation.evaluate import EVALUATIONS
from scorer.model.decision import Decision
from scorer.model.labels import Labels
from scorer.model.manifest import Manifest
from scorer.model.schema import TaskSettings
from scorer.model.scores import Scores
from scorer.model.tasks import TASKS, MultiLabel, SingleLabel

THREE = ("good", "bad", "meh")


def decided(probabilities, **decision):
    probabilities = np.array(probabilities, np.float32)
    rows, classes = probabilities.shape
    never = np.zeros(rows, bool)
    scores = Scores(probabilities, *[never] * 6, answered=~never)
    task = SingleLabel(Labels(list(range(classes)), "int64"))
    return task.decide(scores, Decision(**decision))


@given(
    arrays(
        np.float32,
        st.tuples(st.integers(1, 4), st.integers(2, 70)),
        elements=st.floats(0, 1, width=32),
    ),
    st.integers(2, 70),
)
def test_ranks_equal_a_stable_sort(probabilities, top):
    top = min(top, probabilities.shape[1])
    order = np.argsort(-probabilities, axis=1, kind="stable")[:, :top]
    outcome = decided(probabilities, top=top)
    assert np.column_stack([outcome["classes"], outcome["next_classes"]]).tolist() == order.tolist()
    confidence = np.column_stack([outcome["confidence"], outcome["next_confidence"]])
    assert confidence.tolist() == np.take_along_axis(probabilities, order, 1).tolist()


@pytest.mark.kernels
@given(
    arrays(
        np.float32,
        st.tuples(st.integers(3, 6), st.integers(1, 40)),
        elements=st.floats(0, 1, width=32),
    )
)
def test_lists_equal_a_filtered_sort_even_after_a_journal_joins_their_batches(values):
    thresholds, *rows = values.tolist()
    labels = Labels(list(range(len(thresholds))), "int64")
    task = MultiLabel(labels, TaskSettings(thresholds=thresholds))
    never = np.zeros(len(rows), bool)
    scores = Scores(values[1:], *[never] * 6, answered=~never)
    parts = [task.decide(scores.take(part), Decision()) for part in (slice(1), slice(1, None))]
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    predictions, confidences = (column.to_pylist() for column in task.columns(joined, False))
    for row, prediction, confidence in zip(rows, predictions, confidences, strict=True):
        reached = [label for label in labels.values if row[label] >= thresholds[label]]
        assert prediction == sorted(reached, key=lambda label: -row[label])
        assert confidence == [row[label] for label in prediction]


def test_runners_up_follow_a_winner_by_threshold_and_share_its_abstention():
    outcome = decided([[0.5, 0.3, 0.2]], top=3, thresholds={2: 0.1})
    assert (outcome["classes"].tolist(), outcome["next_classes"].tolist()) == ([2], [[0, 1]])
    outcome = decided([[0.5, 0.25, 0.125]], top=2, min_confidence=0.6)
    assert (outcome["classes"].tolist(), outcome["next_classes"].tolist()) == ([-1], [[-1]])
    assert outcome["next_confidence"].tolist() == [[0.25]]
    outcome = decided([[0.25, 0.75]], top=2, thresholds={0: 0.9, 1: 0.9})
    assert (outcome["confidence"].tolist(), outcome["next_confidence"].tolist()) == (
        [0.75],
        [[0.25]],
    )


def test_top_gives_the_same_columns_everywhere(score, trained, data):
    path, table = trained(labels=THREE), data.invent(30, THREE, seed=5)
    texts = [*table["text"].to_pylist(), None]
    pq.write_table(table, "in.parquet")
    expected = scorer.load(path).score(texts, top=2)
    assert expected.column_names == ["prediction", "confidence", "prediction_2", "confidence_2"]
    assert set(expected.to_pylist()[-1].values()) == {None}
    score("run", "in.parquet", "-m", path, "--top=2", "-o", "out.parquet")
    written = pq.read_table("out.parquet")["prediction_2"].to_pylist()
    assert written == expected["prediction_2"].to_pylist()[:-1]
    [row] = score("predict", texts[0], "-m", path, "--top=2", "--json").json
    assert row["prediction_2"] == written[0]
    assert "has only 3" in score("run", "in.parquet", "-m", path, "--top=4", code=2).err
    assert "1 or more" in score("predict", "a", "--top=0", code=2).err


def test_top_k_accuracy_counts_the_runners_up(score, trained, data):
    path, table = trained(labels=THREE), data.invent(30, THREE, seed=5)
    ranked = scorer.load(path).score(table, top=3).to_pydict()
    labels = ranked["prediction"][:15] + ranked["prediction_2"][15:24] + ranked["prediction_3"][24:]
    pq.write_table(table.set_column(2, "label", [labels]), "in.parquet")
    figures = score("eval", "in.parquet", "-m", path, "--top=2", "--json").json
    assert (figures["accuracy"], figures["top_k"], figures["top_k_accuracy"]) == (0.5, 2, 0.8)
    assert "Top-2 accuracy" in score("eval", "in.parquet", "-m", path, "--top=2").out


@pytest.mark.parametrize("classes", [[], [1], [2, 0], [1, -1], [2, 1, 0, 1, 2, 0]])
def test_any_number_of_classes_become_their_labels(classes):
    found = Labels(list(THREE), "string").of_classes(np.array(classes, np.int16), coded=False)
    assert found.to_pylist() == [THREE[number] if number >= 0 else None for number in classes]
    assert found.type == "string"


def test_a_decision_holds_plain_values_so_that_a_receipt_can_store_it():
    decision = Decision(probabilities=np.True_, top=np.int64(2))
    assert json.dumps([decision.probabilities, decision.top]) == "[true, 2]"


def test_two_names_of_one_label_cannot_have_different_thresholds():
    task = SingleLabel(Labels(["neg", "pos"], "string", {"positive": 1}))
    task.check(Decision(thresholds={"pos": 0.2, "Positive": 0.2}))
    with pytest.raises(scorer.ScoreError, match="'pos' and 'Positive', which are the same label"):
        task.check(Decision(thresholds={"pos": 0.2, "Positive": 0.3}))


def test_a_manifest_names_only_an_unusual_task_and_raises_its_format(sentiment, monkeypatch):
    assert TASKS.keys() == EVALUATIONS.keys()
    assert "task" not in sentiment.manifest.to_json()

    class Other(SingleLabel):
        title, format_version, flags = "novel", 7, frozenset()

    monkeypatch.setitem(TASKS, "other", Other)
    stored = replace(sentiment.manifest, task="other").to_json()
    assert (stored["task"], stored["format_version"]) == ("other", 7)
    model = scorer.Model(replace(sentiment.file, manifest=Manifest.from_json(stored)))
    with pytest.raises(scorer.ScoreError, match="`top` has no meaning for a novel model"):
        model.score(["fine"], top=2)
    with pytest.raises(ValueError, match="there is no task 'nope'"):
        Manifest.from_json(stored | {"task": "nope"})
