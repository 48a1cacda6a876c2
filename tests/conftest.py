import gc
import json
import os
import random
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, settings

import scorer
from scorer.cli import main
from scorer.cli.process import set_environment

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")
os.environ.pop("SCORE_MODEL", None)
os.environ.setdefault("OMP_NUM_THREADS", "1")  # Tiny models gain nothing from threads that spin.
# Tests import PyTorch before score can choose this.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# Commands that run in this process get the environment of the real program. The rest of its
# set-up concerns signals and closed streams, which the tests reach through `program`.
set_environment(["run"])
gc.set_threshold(200_000)  # As in the real program.

ROOT = Path(__file__).parents[1]
CUES = {
    "good": "great lovely superb enjoyed wonderful charming",
    "bad": "awful dreadful boring hated terrible broken",
    "meh": "average ordinary middling passable plain tolerable",
}
FILLER = "the a film was and it this very story with café we of that isn't seats running"


def pytest_make_parametrize_id(val, argname):
    """An archive's bytes hold the time, and parallel workers must all give a test one name."""
    return argname if isinstance(val, bytes) else None


def pytest_collection_finish():
    """Spare the tests some work that only a long process would repeat."""
    if "torch" in sys.modules:
        from torch.onnx._internal.exporter._registration import ONNXRegistry

        # Each export would build the same table of operators, which is a quarter of its time.
        ONNXRegistry.from_torchlib = staticmethod(cache(ONNXRegistry.from_torchlib))
    gc.collect()
    gc.freeze()  # The imported modules need not be searched for garbage again.


def invent(rows, labels=("good", "bad"), seed=0):
    """Rows whose label shows in two of their words."""
    chance, texts, chosen = random.Random(seed), [], []
    for row in range(rows):
        chosen.append(labels[row % len(labels)])
        words = chance.choices(FILLER.split(), k=chance.randint(2, 14))
        words += chance.choices(CUES[chosen[-1]].split(), k=2)
        chance.shuffle(words)
        texts.append(" ".join(words).capitalize() + chance.choice(".!"))
    return pa.table({"id": range(rows), "text": texts, "label": pa.array(chosen, pa.string())})


def invent_pairs(rows, seed=0):
    """Pairs that are `same` when the first text's words occur in the second."""
    chance = random.Random(seed)

    def word():
        return "".join(chance.choices("abcdefghij", k=6))

    bodies = [[word() for _ in range(12)] for _ in range(rows // 4)]
    table = {"first": [], "key": [], "label": []}
    for row in range(rows):
        key, same = row // 4, row % 2
        source = bodies[key] if same else chance.choice(bodies[:key] + bodies[key + 1 :])
        table["first"].append(" ".join(chance.sample(source, 4)))
        table["key"].append(key)
        table["label"].append("same" if same else "unrelated")
    seconds = [f"{' '.join(body[:6])}. Then {' '.join(body[6:])}." for body in bodies]
    return pa.table(table), pa.table({"key": range(len(bodies)), "second": seconds})


@pytest.fixture(scope="session")
def data():
    return SimpleNamespace(invent=invent, pairs=invent_pairs, root=ROOT)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def score(capsys):
    """Run a command in this process, and check its exit code."""

    def run(*arguments, code=0):
        capsys.readouterr()
        found = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert found == code, out + err
        parsed = json.loads(out) if "--json" in arguments and out else None
        return SimpleNamespace(out=out, err=err, json=parsed)

    return run


@pytest.fixture(scope="session")
def program():
    """Run a command as a process of its own."""

    def run(*arguments, code=0, before=(), **options):
        command = [*before, sys.executable, "-m", "scorer", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, timeout=200, **options)
        assert done.returncode == code, done.stderr.decode()
        return done

    return run


@pytest.fixture(scope="session")
def sentiment():
    return scorer.load()


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """Train a tiny model for some options, once."""
    models = {}

    def train(options="", labels=("good", "bad"), pairs=False):
        if (options, labels, pairs) not in models:
            folder = tmp_path_factory.mktemp("model")
            columns = ["--text=text"]
            table = invent(300, labels)
            if pairs:
                table, bodies = invent_pairs(400)
                pq.write_table(bodies, folder / "bodies.parquet")
                columns = ["--text=first", "--text=second", "--on=key"]
                columns.append(f"--join={folder / 'bodies.parquet'}")
            pq.write_table(table, folder / "train.parquet")
            if not re.search("--recipe|model=|search=", options):
                columns.append("--recipe=pair" if pairs else "--set=search=false")
            settings = [o if o.startswith("--") else f"--set={o}" for o in options.split()]
            paths = [str(folder / "train.parquet"), "-o", str(folder / "model.onnx")]
            assert main(["train", *paths, *columns, "--label=label", *settings]) == 0
            models[options, labels, pairs] = folder / "model.onnx"
        return models[options, labels, pairs]

    return train


@pytest.fixture(scope="session")
def cuda_placement():
    """The tool that loads ONNX Runtime's CUDA provider on stub libraries, where it is at hand."""
    tool = os.environ.get("CUDA_PLACEMENT") or shutil.which("cuda-placement")
    if not tool:
        pytest.skip("put cuda-placement on PATH, or set CUDA_PLACEMENT to its path")
    return [sys.executable, tool]
