import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import scorer
from scorer.errors import ScoreError
from scorer.train import trials
from scorer.train.runtime import using_pytorch

# The script prints the wait policy when PyTorch is first imported, and again at the end.
WATCH_IMPORT = """
import os, sys
import scorer

class Stop(BaseException):
    pass

def watch(event, arguments):
    if event == "import" and arguments[0] == "torch":
        print(os.environ.get("OMP_WAIT_POLICY"))
        raise Stop

sys.addaudithook(watch)
for function in (scorer.fit, scorer.audit):
    try:
        function("in.csv", settings="epoks=1")
    except scorer.ScoreError:
        print("refused")
try:
    scorer.fit({"text": ["a"], "label": ["b"]}, text="text", label="label")
except Stop:
    print(os.environ.get("OMP_WAIT_POLICY"))
"""


@pytest.mark.parametrize(("given", "at_import"), [(None, "PASSIVE"), ("ACTIVE", "ACTIVE")])
def test_pytorch_loads_after_the_checks_with_threads_that_sleep(monkeypatch, given, at_import):
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    environment = os.environ | ({"OMP_WAIT_POLICY": given} if given else {})
    printed = subprocess.check_output([sys.executable, "-c", WATCH_IMPORT], env=environment)
    assert printed.decode().split() == ["refused", "refused", at_import, str(given)]


def wrapped_failure():
    try:
        torch.empty(2**60, dtype=torch.uint8)
    except RuntimeError as error:
        raise ScoreError("The model cannot be exported.") from error


@pytest.mark.parametrize("function", ["fit", "audit"])
@pytest.mark.parametrize(
    "allocate",
    [
        lambda: torch.empty(2**60, dtype=torch.uint8),
        lambda: np.empty(2**60, np.uint8),
        wrapped_failure,
    ],
)
def test_a_lack_of_memory_is_one_sentence(data, monkeypatch, function, allocate):
    monkeypatch.setattr(trials, "fit", lambda *arguments: allocate())
    with pytest.raises(ScoreError, match="not enough memory"):
        getattr(scorer, function)(data.invent(20), text="text", label="label")


@pytest.mark.parametrize("error", [RuntimeError("a bug"), ScoreError("The label 'out of memory'")])
def test_other_errors_pass_unchanged(error):
    with pytest.raises(type(error)) as caught, using_pytorch():
        raise error
    assert caught.value is error
