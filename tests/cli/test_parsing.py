from pathlib import Path

import click
import pytest

from scorer import __version__
from scorer.cli import COMMANDS, program


def single_valued_flags():
    for name in COMMANDS:
        for option in program.get_command(None, name).params:
            if isinstance(option, click.Option) and not (option.is_flag or option.multiple):
                yield name, option.opts[0], option.opts[-1]


@pytest.fixture(autouse=True)
def reviews():
    Path("in.csv").write_text("id,text\n1,wonderful\n2,awful\n")


def test_every_single_valued_option_is_refused_when_repeated(score):
    flags = list(single_valued_flags())
    assert {("run", "-o", "--output"), ("train", "--weight", "--weight")} <= set(flags)
    for name, first, second in flags:
        said = score(name, "in.csv", first, "1", f"{second}=2", code=2).err
        assert f"{second} was given twice" in said


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run in.csv --quotes --no-quotes", "contradict"),
        ("run in.csv --threshold pos=0.2 --threshold POS=0.9", "twice for 'pos'"),
        ("train in.csv -o m.onnx --set epochs=1 --set epochs=2", "twice for 'epochs'"),
        ("run in.csv --prefix --json", "--prefix needs a value"),
        ("run in.csv --prefix", "--prefix needs a value"),
        ("run in.csv --prun", "--prune"),
        ("run in.csv --json=yes", "does not take a value"),
        ("run in.csv --max-drift 200%", "from 0 to 1"),
        ("run", "INPUT"),
        ("train in.csv", "--output"),
        ("rum in.csv", "No such command"),
        ("bench --tolerance 0.1", "add --baseline"),
        ("bench --delimiter ;", "--delimiter describes a CSV file"),
        ("bench --no-header", "--no-header describes a CSV file"),
    ],
)
def test_a_misused_option_gets_one_line_and_nothing_is_done(score, line, message):
    [said] = score(*line.split(), code=2).err.splitlines()
    assert message in said
    assert [path.name for path in Path().iterdir()] == ["in.csv"]


def test_a_repeat_that_loses_nothing_is_allowed(score):
    thresholds = ["--threshold", "pos=0", "--threshold", "pos=0.0"]
    [row] = score("predict", "awful", *thresholds, "--json", "--json").json
    assert row["prediction"] == "pos"


@pytest.mark.parametrize(
    "output", [["-o", "a.csv"], ["-oa.csv"], ["-o=a.csv"], ["--output=a.csv"]], ids=" ".join
)
def test_a_value_can_be_attached_to_its_option_or_follow_it(score, output):
    score("run", *output, "--prefix=-x_", "in.csv", "--keep", "id")
    assert Path("a.csv").read_text().splitlines()[0] == "id,-x_prediction,-x_confidence"


def test_a_text_can_start_with_a_dash(score):
    texts = ["- what a waste", "-5", "-most awful film", "--- great ---"]
    rows = score("predict", *texts, "--json", "--", "--json").json
    assert [row["text"] for row in rows] == [*texts, "--json"]


def test_no_header_makes_the_first_line_a_row(score):
    assert score("run", "in.csv", "--no-header", "--text=column2", "--json").json["rows"] == 3


def test_help_has_sections_examples_and_the_keys_of_set(score):
    for name in COMMANDS:
        assert f"Examples:\n  score {name}" in score(name, "-h").out
    assert "\nJobs:\n  --dry-run" in score("run", "--help").out
    assert "learning_rate," in score("train", "--help").out
    assert score("--version").out == f"score {__version__}\n"
    assert "Commands:" in score(code=2).err
