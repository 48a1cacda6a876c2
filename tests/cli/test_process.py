"""What only the real entry point shows: its imports, its streams, and completion."""

import os
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from scorer.cli import COMMANDS

TRACING = {"PYTHONPROFILEIMPORTTIME": "1"}


def imported(done):
    lines = [line for line in done.stderr.decode().splitlines() if line.startswith("import time")]
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


def completing(shell, line):
    *before, typed = line.split(" ")
    position = typed if shell == "fish" else str(len(before))
    return {"_SCORE_COMPLETE": f"{shell}_complete", "COMP_WORDS": line, "COMP_CWORD": position}


def redirected(redirection):
    return ["sh", "-c", f'exec "$@" {redirection}', "sh"]


@pytest.fixture(autouse=True)
def buffered_streams(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)


@pytest.mark.parametrize("name", ["in.parquet", "in.csv", "in.jsonl"])
def test_a_run_imports_no_pandas(program, name):
    pq.write_table(pa.table({"id": [1, 2], "text": ["wonderful", None]}), "in.parquet")
    Path("in.csv").write_text('id,text\n1,"wonderful, really"\n2,\n')
    Path("in.jsonl").write_text('{"id": 1, "text": "wonderful"}\n{"id": 2}\n')
    program("run", name, "-o", f"first-{name}")  # Compiling a kernel imports more than loading it.
    modules = imported(program("run", name, env=os.environ | TRACING))
    assert "pyarrow" in modules
    assert not modules & {"cffi", "pandas", "nltk", "sklearn", "torch"}


def test_help_and_completion_import_nothing_heavy(program):
    # The program's own help imports the module of every command.
    runs = [program(*line.split(), env=os.environ | TRACING) for line in ("--help", "train -h")]
    line = "score run in.csv --threshold pos=0.2 --d"
    runs.append(program(env=os.environ | TRACING | completing("bash", line)))
    assert all(f"  {name} ".encode() in runs[0].stdout for name in COMMANDS)
    for done in runs:
        assert "click" in imported(done)
        assert not imported(done) & {"numpy", "pyarrow", "pandas"}


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
@pytest.mark.parametrize(
    ("line", "offered", "withheld"),
    [
        ("score e", "embeddings", "train"),
        ("score run --keep-", "--keep-orphans", "--json"),
        ("score train a.csv --recipe imdb", "imdb-lstm", "pair"),
        ("score train a.csv --recipe ./", "file", "default"),
        ("score train a.csv --set ep", "epochs=", "seed"),
        ("score run -o a.csv -o b.csv -m ", "file", "twice"),
        ("score eval ", "file", "--json"),
    ],
)
def test_completion_offers_what_fits(score, monkeypatch, shell, line, offered, withheld):
    for name, value in completing(shell, line).items():
        monkeypatch.setenv(name, value)
    answer = score().out
    assert offered in answer
    assert withheld not in answer


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("redirection", [">&-", ">/dev/full"])
@pytest.mark.parametrize("line", ["--help", "info --json", "run in.csv -o -"])
def test_an_unusable_standard_output_is_an_ordinary_failure(program, line, redirection):
    Path("in.csv").write_text("text\nwonderful\n")
    said = program(*line.split(), before=redirected(redirection), code=1).stderr.decode()
    assert said.startswith("score: ")
    assert said.count("\n") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
def test_an_unusable_standard_error_changes_no_result_or_exit_code(program, redirection):
    before = redirected(redirection)
    assert program("predict", "wonderful", before=before).stdout.split()[3] == b"pos"
    assert program("run", "--nonsense", before=before, code=2).stdout == b""


def test_a_reader_that_leaves_gets_no_message():
    reading_end, writing_end = os.pipe()
    os.close(reading_end)
    command = [sys.executable, "-m", "scorer", "info"]
    done = subprocess.run(command, stdout=writing_end, stderr=subprocess.PIPE)
    os.close(writing_end)
    assert (done.returncode, done.stderr) == (1, b"")


def test_a_terminal_that_lacks_a_character_gets_its_escape(program):
    done = program("predict", "a lovely café", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert done.stdout.endswith(b"a lovely caf\\xe9\n")


def test_a_switched_off_compiler_is_named(program):
    done = program("predict", "good", code=1, env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
    [message] = done.stderr.decode().splitlines()
    assert "NUMBA_DISABLE_JIT" in message
