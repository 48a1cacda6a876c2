"""Training's features, in a set of combinations that has every pair of their values.

Each cell trains, exports, scores and evaluates, unless `refusal` says why it must be refused.
SCORE_MATRIX_ROUNDS=N adds N - 1 further such sets, with the variants of LONG_FACTORS.
"""

import itertools
import json
import math
import os
import random
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch
import transformers

import scorer
from scorer.compute.parallel import usable_cores

ROUNDS = int(os.environ.get("SCORE_MATRIX_ROUNDS", "1"))
FACTORS = {
    "task": ["single", "multilabel", "regression"],
    "family": ["linear", "multihot", "sequence", "cnn", "encoder", "transformer"],
    "columns": [1, 2],
    "join": [None, "text"],  # What the joined file brings.
    "group": [None, "user"],
    "weight": [None, "weight"],
    "teacher": [None, "model", "encoder"],
    "precision": ["fp32", "fp16", "int8"],
    "data": ["parquet", "frame"],
}
# The teachers "model alone" and "class names" have no labelled rows beside them.
LONG_FACTORS = FACTORS | {
    "join": [None, "text", "label"],
    "teacher": [None, "model", "encoder", "model alone", "class names"],
    "data": ["parquet", "frame", "csv", "jsonl"],
}
LOWER_PRECISIONS = {"sequence": ["fp16"], "encoder": ["int8"], "transformer": ["fp16", "int8"]}
SMALL = {"epochs": 2, "embedding": 6, "learning_rate": 0.05}
SETTINGS = {
    "linear": {},
    "multihot": SMALL,
    "sequence": SMALL | {"hidden": 4},
    "cnn": SMALL | {"filters": 4, "search": False, "refit": False},
    "encoder": {"search": False, "refit": False},
    "transformer": {"epochs": 1},
}
HEADLINES = {"single": "accuracy", "multilabel": "micro_f1", "regression": "pearson"}
TOPICS = {
    "billing": ["invoice", "refund", "charge", "payment"],
    "delivery": ["parcel", "courier", "late", "tracking"],
    "returns": ["exchange", "size", "faulty", "swap"],
}
FILLER = ["".join(letters) for letters in itertools.product("bdgk", "aeo", "lmn")]


class Cell(NamedTuple):
    task: str
    family: str
    columns: int
    join: str | None
    group: str | None
    weight: str | None
    teacher: str | None
    precision: str
    data: str

    @property
    def texts(self):
        return ["subject", "body"][-self.columns :]

    @property
    def has_labels(self):
        return self.teacher not in ("model alone", "class names")


def refusal(cell):
    """Return a pattern for the message if the cell must be refused, and otherwise None."""
    causes = []
    if cell.precision not in ["fp32", *LOWER_PRECISIONS.get(cell.family, [])]:
        causes.append("would not make a .* model faster")
    if not cell.has_labels and (cell.group or cell.weight):
        causes.append("is for labelled rows")
    if cell.teacher == "class names" and cell.task != "single":
        causes.append("the task is single")
    return "|".join(causes) or None


def pairs_of(cell):
    return set(itertools.combinations(enumerate(cell), 2))


def covering_cells(factors, seed):
    """Choose cells greedily. A refused cell covers only the pairs that no other cell can have."""
    cells = [Cell(*values) for values in itertools.product(*factors.values())]
    random.Random(seed).shuffle(cells)
    chosen, covered = [], set()
    for are_refused in (False, True):
        left = {
            cell: pairs_of(cell) - covered for cell in cells if bool(refusal(cell)) == are_refused
        }
        while left := {cell: pairs for cell, pairs in left.items() if pairs}:
            chosen.append(max(left, key=lambda cell: len(left[cell])))
            covered |= left[chosen[-1]]
            left = {cell: pairs - covered for cell, pairs in left.items()}
    return chosen


CELLS = covering_cells(FACTORS, 0)
LONG_CELLS = [cell for seed in range(1, ROUNDS) for cell in covering_cells(LONG_FACTORS, seed)]


def tickets(task, count, seed):
    chance, rows = random.Random(seed), []
    for key in range(count):
        topics = chance.sample(list(TOPICS), chance.choice([1, 2]) if task == "multilabel" else 1)
        cues = [word for topic in topics for word in chance.sample(TOPICS[topic], 2)]
        rating = list(TOPICS).index(topics[0]) + chance.random() / 4
        rows.append(
            {
                "key": key,
                "subject": " ".join([cues[0], *chance.sample(FILLER, 2)]),
                "body": " ".join([*cues, *chance.sample(FILLER, 4)]),
                "label": {"single": topics[0], "multilabel": topics, "regression": rating}[task],
                "user": f"user {key // 3}",
                "weight": chance.choice([0.5, 1, 3]),
            }
        )
    frame = pd.DataFrame(rows)
    # Real data has gaps and copies.
    frame.loc[1, "subject"] = None
    frame.loc[2, ["subject", "body"]] = ""
    frame.loc[3, "body"] = frame.body[4].upper()
    return frame


def stored(frame, name, kind):
    if kind == "frame":
        return frame
    path = f"{name}.{kind}"
    if kind == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    elif kind == "csv":
        frame.to_csv(path, index=False)
    else:
        frame.to_parquet(path)
    return path


@pytest.fixture(scope="module", autouse=True)
def default_threads():
    """The other tests hold PyTorch to one thread, which a user's process does not."""
    before = torch.get_num_threads()
    torch.set_num_threads(usable_cores())
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """A tiny BERT with random weights."""
    folder = tmp_path_factory.mktemp("base")
    words = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        *FILLER,
        *itertools.chain(*TOPICS.values()),
    ]
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.BertConfig(
        vocab_size=len(words), num_hidden_layers=1, max_position_embeddings=40, **sizes
    )
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained(folder)
    vocabulary = {word: at for at, word in enumerate(words)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def teacher_for(tmp_path_factory):
    @cache
    def trained(task, *texts):
        path = tmp_path_factory.mktemp("teacher") / "teacher.onnx"
        settings = {"search": False, "refit": False}
        scorer.fit(tickets(task, 200, 1), path, text=texts, label="label", settings=settings)
        return path

    return trained


def test_the_cells_have_every_pair_of_values():
    covered = set().union(*map(pairs_of, CELLS))
    sizes = [len(values) for values in FACTORS.values()]
    assert len(covered) == sum(map(math.prod, itertools.combinations(sizes, 2)))


@pytest.mark.parametrize(
    "cell", dict.fromkeys(CELLS + LONG_CELLS), ids=lambda cell: "-".join(map(str, cell))
)
def test_a_cell_trains_exports_scores_and_evaluates_or_is_refused(cell, base, teacher_for):
    everything = tickets(cell.task, 220, 0)
    own, reading = everything, {}
    if cell.join:
        moved = "body" if cell.join == "text" else "label"
        joined_kind = "parquet" if cell.data == "frame" else cell.data
        joined = stored(everything[["key", moved]][::-1], "joined", joined_kind)
        own, reading = everything.drop(columns=moved), {"join": joined, "on": "key"}
    labelled = stored(own[:100], "labelled", cell.data)
    plain = stored(own[100:180].drop(columns="label", errors="ignore"), "plain", cell.data)
    test_rows = stored(own[180:], "test", cell.data)

    settings = {"model": cell.family, **SETTINGS[cell.family]}
    if cell.teacher and cell.family == "linear" and cell not in LONG_CELLS:
        # A search among candidates in five folds, for each of three models, would take too long.
        settings |= {"search": False, "refit": False}
    is_pretrained = cell.family in ("cnn", "encoder", "transformer")
    if is_pretrained or cell.teacher in ("encoder", "class names"):
        settings["base"] = base
    options = {"text": cell.texts, "group": cell.group, "weight": cell.weight, **reading}
    if cell.precision != "fp32":
        options |= {"precision": cell.precision, "min_agreement": 0.5}
    if cell.has_labels:
        options |= {"label": "label", "unlabelled": plain if cell.teacher else None}
    if cell.teacher in ("model", "model alone"):
        options["teacher"] = teacher_for(cell.task, *cell.texts)
    if cell.teacher == "class names":
        lines = [f"{name}\t{' '.join(words)}" for name, words in TOPICS.items()]
        Path("classes.txt").write_text("\n".join(lines))
        options |= {"classes": "classes.txt", "task": cell.task}
    data = labelled if cell.has_labels else plain

    if cause := refusal(cell):
        with pytest.raises(scorer.ScoreError, match=cause) as refused:
            scorer.fit(data, "model.onnx", settings=settings, **options)
        assert "\n" not in str(refused.value) and not Path("model.onnx").exists()
        return
    fitted = scorer.fit(data, "model.onnx", settings=settings, **options)
    assert fitted.manifest.task == cell.task

    # The saved file scores a file as the fitted model scores the same rows in memory.
    expected = fitted.score(everything[180:].reset_index())["prediction"].to_pylist()
    scored_file = stored(own[180:], "test", "parquet") if cell.data == "frame" else test_rows
    scorer.run(scored_file, "scored.parquet", model="model.onnx", **reading)
    found = pq.read_table("scored.parquet")["prediction"].to_pylist()
    assert len(found) == 40 and None not in found
    assert found == (pytest.approx(expected, abs=1e-2) if cell.task == "regression" else expected)

    figures = scorer.evaluate("model.onnx", test_rows, **reading)
    json.dumps(figures, allow_nan=False)
    assert figures["rows"] == 40
    if cell.family in ("linear", "cnn") and cell.teacher != "class names":
        assert figures[HEADLINES[cell.task]] > 0.8
