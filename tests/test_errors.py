import pickle
from pathlib import Path

import pytest

import scorer
from scorer.errors import with_keywords


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("pass --no-header, or change -o.", "pass `header=False`, or change `output`."),
        ("over --max-drift 0.3.", "over `max_drift=0.3`."),
        ("the model's own; use --device cpu.", "the model's own; use `device='cpu'`."),
        ("has no column 'a --text b'; use --text.", "has no column 'a --text b'; use `text`."),
        ('no "it\'s -o x", nor a--text or x/--on', 'no "it\'s -o x", nor a--text or x/--on'),
        ("rename with `score export --labels x`.", "rename with `score export --labels x`."),
    ],
)
def test_flags_become_keywords_outside_quotes(message, expected):
    assert with_keywords(message) == expected


def test_only_the_api_names_keywords_and_it_spares_paths(score):
    Path("my -o files").mkdir()
    Path("my -o files/a --keep b.csv").write_text("x,y\n1,2\n")
    said = "my -o files/a --keep b.csv has no column 'z'; choose from 'x', 'y' with "
    with pytest.raises(scorer.ScoreError) as raised:
        scorer.run("my -o files", "out", model="sentiment", text="z")
    assert str(raised.value) == f"{said}`text`."
    assert raised.value.summary.files["failed"] == 1
    done = score("run", "my -o files", "-o", "out", "-m", "sentiment", "--text=z", code=1)
    assert f"{said}--text." in done.err


@pytest.mark.parametrize(
    "call",
    [
        lambda **keywords: scorer.run("in.csv", **keywords),
        lambda **keywords: scorer.load(**keywords),
        lambda **keywords: scorer.load().score(["good"], **keywords),
        lambda **keywords: scorer.predict("sentiment", ["good"], **keywords),
        lambda **keywords: scorer.describe(**keywords),
        lambda **keywords: scorer.benchmark("in.csv", **keywords),
        lambda **keywords: scorer.evaluate("sentiment", "in.csv", **keywords),
        lambda **keywords: scorer.fit("in.csv", **keywords),
        lambda **keywords: scorer.audit("in.csv", **keywords),
        lambda **keywords: scorer.export_model("in.pt", "out.onnx", **keywords),
    ],
)
def test_a_misspelt_keyword_is_named(call):
    Path("in.csv").write_text("text,label\nwonderful,pos\nawful,neg\n")
    with pytest.raises(scorer.ScoreError, match="treads"):
        call(treads=1)


def test_public_functions_work_and_can_be_sent_to_another_process(sentiment):
    for name in scorer.__all__:
        assert pickle.loads(pickle.dumps(getattr(scorer, name))) is getattr(scorer, name)
    Path("in.csv").write_text("text,label\nwonderful,pos\nawful,pos\n")
    assert scorer.evaluate(sentiment, "in.csv", label="label")["accuracy"] == 0.5
    assert scorer.describe()["labels"] == ["neg", "pos"]
