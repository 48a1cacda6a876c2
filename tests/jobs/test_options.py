from pathlib import Path

import pyarrow.parquet as pq
import pytest

import scorer
from scorer.jobs.options import Options


@pytest.mark.parametrize("flag", ["--prune", "--keep-orphans"])
def test_options_for_a_folder_are_refused_with_one_file(score, data, flag):
    pq.write_table(data.invent(3), "in.parquet")
    assert f"{flag} applies to an output folder" in score("run", "in.parquet", flag, code=2).err


def test_a_new_option_at_its_default_keeps_the_first_releases_fingerprint():
    assert Options().fingerprint() == Options.of(top=1).fingerprint() == "f91ea2c4c127978d"
    assert Options.of(top=2).fingerprint() != Options().fingerprint()


@pytest.mark.parametrize("flag", ["-o", "--format", "--bad-rows", "--ray"])
def test_an_unset_variable_is_refused_as_an_options_value(tree, score, flag):
    assert "is empty" in score("run", "in/dt=2/a.parquet", flag, "", code=2).err


def test_an_unset_variable_as_the_input_does_not_mean_the_working_folder(tree, score):
    assert "is empty" in score("run", "", "-m", "sentiment", "-o", "../out", code=2).err


def test_a_tilde_means_the_home_folder(tree, sentiment, monkeypatch):
    monkeypatch.setenv("HOME", str(Path("in").absolute()))
    assert scorer.run("~/dt=1/?.parquet", "~/out", model=sentiment).rows == 21
    assert Path("in/out/_SUCCESS").exists()
    assert not Path("~").exists()


def test_a_device_applies_to_a_model_that_is_loaded_already(tree, sentiment):
    assert scorer.run("in", "out", model=sentiment, device="cpu").device == "cpu"
    with pytest.raises(scorer.ScoreError, match="abacus"):
        scorer.run("in", "other", model=sentiment, device="abacus")


def test_a_keyword_that_nothing_takes_is_refused(tree, sentiment):
    with pytest.raises(scorer.ScoreError, match="`thread`"):
        scorer.run("in", "out", model=sentiment, thread=2)
