"""The manual's commands and code run as shown, and its links and references are current."""

import re
import runpy
import shutil
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scorer
from scorer.cli import COMMANDS, program
from scorer.train.recipes.recipe import setting_names

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]
CODE_BLOCK = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)

sessions = SimpleNamespace(**runpy.run_path(DOCS / "sessions.py"))
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read(page):
    return (DOCS / page).read_text(encoding="utf-8")


def code_blocks(text, *languages):
    return [code for language, code in CODE_BLOCK.findall(text) if language in languages]


# Console sessions


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """Return the folder that the tutorial leaves, and its page with the real output."""
    folder = shutil.copytree(sessions.TICKETS, tmp_path_factory.mktemp("tutorial") / "tickets")
    with chdir(folder):
        return folder, sessions.refreshed(read(sessions.TUTORIAL))


def test_the_tutorial_shows_what_its_commands_print(tutorial):
    _, real = tutorial
    assert "\n$ score train" in real
    assert read(sessions.TUTORIAL) == real, "run `make reference`"


@pytest.mark.parametrize("guide", sessions.GUIDES)
def test_a_guide_shows_what_its_commands_print(guide, tutorial):
    folder, _ = tutorial
    shutil.copytree(sessions.TICKETS, ".", dirs_exist_ok=True)
    shutil.copy(folder / sessions.TUTORIAL_MODEL, ".")
    assert read(guide) == sessions.refreshed(read(guide)), "run `make reference`"


@pytest.mark.parametrize(
    ("printed", "agrees"),
    [
        ("1,200 rows in 0.1 s (12,000 rows/s): accuracy 0.9083, effect +0.36", True),
        ("1,200 rows in 7.5 s (160 rows/s):   accuracy 0.9090, effect +0.37", True),
        ("1,200 rows in 0.1 s (12,000 rows/s): accuracy 0.9183, effect +0.36", False),
        ("1,201 rows in 0.1 s (12,000 rows/s): accuracy 0.9083, effect +0.36", False),
        ("1,200 rows in 0.1 s (12,000 rows/s): accuracy 0.9083, effect -0.36", False),
        ("1,200 rows in 0.1 s (12,000 rows/s): coverage 0.9083, effect +0.36", False),
    ],
)
def test_only_timings_and_rounding_may_differ_from_the_shown_output(printed, agrees):
    shown = "1,200 rows in 0.1 s (12,000 rows/s): accuracy 0.9083, effect +0.36"
    assert sessions.agree([shown], [printed]) == agrees


def test_a_session_s_command_may_fail_only_if_its_exit_code_is_shown():
    page = "```console\n$ score run\n...\n{}```"
    assert sessions.refreshed(page.format("$ echo $?\n")) == page.format("$ echo $?\n2\n")
    with pytest.raises(RuntimeError, match="exited with 2"):
        sessions.refreshed(page.format(""))


@each_page
def test_every_shown_command_has_only_options_that_exist(page):
    """This covers the commands that are not run, because they need a download or other data."""
    script = "\n".join(code_blocks(read(page), "sh", "console")).replace("\\\n", "")
    unknown = []
    for name, words in re.findall(r"^(?:\$ | *)score (\w+)([^#|>\n]*)", script, re.MULTILINE):
        options = program.get_command(None, name).params
        flags = {flag for option in options for flag in (*option.opts, *option.secondary_opts)}
        unknown += [(name, f) for f in re.findall(r" (--?[a-z][\w-]*)", words) if f not in flags]
    assert unknown == []


# Python


def python_of(heading):
    """Return the first code block below a heading of python.md."""
    return code_blocks(read("python.md").partition(f"# {heading}\n")[2], "python")[0]


def test_the_python_examples_train_and_score():
    shutil.copytree(sessions.TICKETS, ".", dirs_exist_ok=True)
    names = {}
    exec(python_of("From Python") + python_of("scikit-learn"), names)
    assert list(names["frame"]["prediction"][:3]) == ["billing", "delivery", "account"]
    assert names["figures"]["target"]["accuracy"] > 0.9
    assert names["summary"].rows == 4
    assert names["classifier"].classes_[names["probabilities"].argmax()] == "billing"


@pytest.mark.parametrize("engine", ["DuckDB", "Polars"])
def test_an_engine_gives_the_results_of_a_run(engine, data):
    texts = [None, "", *data.invent(5000)["text"].to_pylist(), None]
    table = pa.table({"id": range(len(texts)), "text": texts})
    pq.write_table(table, "reviews.parquet", row_group_size=3000)
    scorer.run("reviews.parquet", "run.parquet", keep=["id"])

    names = {}
    exec(python_of(engine), names)
    found, expected = names["scored"].to_pydict(), pq.read_table("run.parquet").to_pydict()
    assert found.pop("confidence") == pytest.approx(expected.pop("confidence"), abs=1e-5)
    assert found == expected


def test_engines_read_an_output_folder_with_its_partition_keys(data):
    for day in (1, 2):
        Path(f"in/day={day}").mkdir(parents=True)
        pq.write_table(data.invent(day), f"in/day={day}/part.parquet")
    scorer.run("in", "scored", model="sentiment")

    calls = dict(re.findall(r"\| (\w+) \| `(.*)` \|", read("python.md")))
    for frame in (duckdb.sql(calls["DuckDB"]).pl(), eval(calls["Polars"], {"pl": pl}).collect()):
        assert sorted(frame["day"]) == [1, 2, 2]
        assert frame["prediction"].null_count() == 0


# Links and references


def anchors_of(page):
    """Name a page's headings as GitHub does."""
    headings = re.findall(r"^#+ (.*)", CODE_BLOCK.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_every_link_leads_to_a_file_and_a_heading(page):
    prose = re.sub(r"`[^`\n]*`", "", CODE_BLOCK.sub("", read(page)))
    broken = []
    for link in re.findall(r"\]\((?!https?:)(.*?)\)", prose):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_links_to_every_page():
    readme = read(ROOT / "README.md")
    assert [page.name for page in DOCS.glob("*.md") if f"(docs/{page.name}" not in readme] == []


@pytest.mark.parametrize("page", sorted(DOCS.glob("*.md")), ids=lambda page: page.name)
def test_every_named_path_of_the_repository_exists(page):
    folders = "scorer|train|export|tests|benchmarks|examples|docs"
    paths = re.findall(rf"[` ]((?:{folders})/[\w/.]*[\w/])", read(page))
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_command_reference_is_current():
    reference = runpy.run_path(DOCS / "make_reference.py")["reference"]()
    assert all(f"## score {name}\n" in reference for name in COMMANDS)
    assert read("commands.md").split() == reference.split(), "run `make reference`"


def test_the_manual_describes_every_setting():
    page = read("training.md")
    assert [name for name in setting_names() if f"`{name}`" not in page] == []
