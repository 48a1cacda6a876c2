from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import scorer
from scorer.tables.join import ABSENT, KeyIndex
from scorer.text.ngrams import NgramEncoder

JOIN = ["--join", "bodies.parquet", "--on", "key"]


@pytest.fixture
def model(trained, in_scratch_folder):
    bodies = {"Key": [7, 8, None, None], "second": ["aa bb cc dd", "ee ff gg hh", "x", "y"]}
    pq.write_table(pa.table(bodies), "bodies.parquet")
    return trained(pairs=True)


def test_a_join_keeps_order_and_counts_rows_with_no_match(score, model):
    Path("in.csv").write_text(
        "first,key\nee ff gg,8\naa bb cc,9\nee ff gg, 7\naa bb cc,7.0\n,8\nx,\n"
    )
    summary = score("run", "in.csv", "-m", model, *JOIN, "-o", "out.parquet", "--json").json
    assert summary["unscored"] == {"blank": 0, "unmatched": 2, "abstained": 0, "unreadable": 0}
    after = pq.read_table("out.parquet")
    assert after.column_names == ["first", "key", "prediction", "confidence"]
    labels = ["same", None, "unrelated", "same", "unrelated", None]
    assert after["prediction"].to_pylist() == labels
    pairs = [("ee ff gg", "ee ff gg hh"), (None, "ee ff gg hh")]
    expected = scorer.load(model).score(pairs)["confidence"]
    np.testing.assert_allclose(after["confidence"].take([0, 4]), expected, atol=1e-5)


@pytest.mark.parametrize("output", ["out.parquet", "out.jsonl"])
def test_joined_columns_come_only_with_keep(score, model, output):
    pq.write_table(pa.table({"first": ["aa", "bb"], "key": [8.0, 1e10]}), "in.parquet")
    score("run", "in.parquet", "-m", model, *JOIN, "-o", output, "--keep=key", "--keep=second")
    after = (pq.read_table if output == "out.parquet" else pa.json.read_json)(output)
    assert after.column_names == ["key", "second", "prediction", "confidence"]
    assert after["second"].to_pylist() == ["ee ff gg hh", None]


def test_a_join_that_cannot_work_is_an_error(score, model):
    Path("in.csv").write_text("first,key\naa,1\n")
    assert "check --on" in score("run", "in.csv", "-m", model, *JOIN, code=1).err
    assert "--on" in score("run", "in.csv", "-m", model, *JOIN[:2], code=2).err
    pq.write_table(pa.table({"key": ["7", "8", "7 "], "second": list("abc")}), "bodies.parquet")
    assert "the key '7' 2 times" in score("run", "in.csv", "-m", model, *JOIN, code=1).err


def test_a_changed_join_file_is_scored_again(score, model):
    Path("in.csv").write_text("first,key\naa bb cc,7\n")
    score("run", "in.csv", "-m", model, *JOIN)
    pq.write_table(pa.table({"key": [7], "second": ["ee ff gg"]}), "bodies.parquet")
    assert score("run", "in.csv", "-m", model, *JOIN, "--json").json["classes"]["unrelated"] == 1


def test_a_repeated_text_is_encoded_once(model, monkeypatch):
    loaded, encoded, real = scorer.load(model), [], NgramEncoder.encode

    def spy(encoder, texts, max_length):
        encoded.append(len(texts))
        return real(encoder, texts, max_length)

    monkeypatch.setattr(NgramEncoder, "encode", spy)
    assert len(loaded.score([(f"a{n % 5}", f"b{n % 3} " * 300) for n in range(9000)])) == 9000
    assert encoded == [5, 3]


@pytest.mark.parametrize("option", ["-o", "--bad-rows"])
def test_the_joined_file_is_never_replaced(score, model, option):
    Path("in.csv").write_text("first,key\naa,7\n")
    done = score(
        "run", "in.csv", "-m", model, *JOIN, option, "bodies.parquet", "--overwrite", code=1
    )
    assert "would replace the input" in done.err


def test_a_joined_file_may_have_only_keys(score):
    Path("in.csv").write_text("id,text\n1,A great film\n2,A great film\n")
    Path("chosen.csv").write_text("id\n2\n")
    summary = score("run", "in.csv", "--join=chosen.csv", "--on=id", "--json").json
    assert (summary["scored"], summary["unscored"]["unmatched"]) == (1, 1)


KEYS = st.lists(st.one_of(st.none(), st.text("abé", max_size=3)), max_size=40)


@pytest.mark.kernels
@given(KEYS, KEYS)
def test_a_key_finds_the_first_row_that_has_it(keys, wanted):
    index = KeyIndex(pa.array(keys, pa.large_string()))
    expected = [keys.index(key) if key and key in keys else ABSENT for key in wanted]
    assert index.rows_of(pa.array(wanted, pa.large_string())).tolist() == expected
