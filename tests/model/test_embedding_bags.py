import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import scorer
from scorer.compute.arrays import read_only
from scorer.model.embedding_bags import EmbeddingBag, without_embedding_bags
from scorer.model.sessions import Session

SIZES = st.integers(1, 40)


@pytest.mark.kernels
@given(SIZES, SIZES, SIZES, st.sampled_from([None, np.uint8, np.float32]), st.integers(0, 99))
def test_a_bag_is_the_weighted_sum_of_its_rows(texts, length, columns, weight_type, seed):
    chance = np.random.default_rng(seed)
    table_type = np.float32 if weight_type is np.float32 else np.int8
    values = chance.integers(-127, 128, 9 * columns).astype(table_type)
    table = read_only(values).view(table_type).reshape(9, columns)
    feed = {"ids_0": chance.integers(9, size=(texts, length), dtype=np.int32)}
    weights = np.ones((texts, length))
    if weight_type:
        feed["counts_0"] = weights = chance.integers(128, size=(texts, length)).astype(weight_type)
    bag = EmbeddingBag(table, "ids_0", "counts_0" if weight_type else None, "sums")
    expected = weights[:, None].astype(float) @ table[feed["ids_0"]]
    assert bag.sums(feed).tolist() == expected.tolist()


@pytest.mark.parametrize(("options", "bags"), [("", 1), ("count_power=0.5 ensemble=2", 2)])
def test_a_cpu_session_gives_the_results_of_the_whole_graph(trained, data, options, bags):
    model = scorer.load(trained(options, labels=("good", "bad", "meh")))
    content = model.file.content
    assert 1 <= len(without_embedding_bags(content)[1]) <= bags  # Equal members may be merged.
    inputs = model.engine.encode([data.invent(50)["text"].combine_chunks()])
    feed = inputs.feed(np.arange(50))
    expected = Session(content, "cpu", whole=True).run(feed)
    np.testing.assert_allclose(Session(content, "cpu").run(feed), expected, atol=1e-6)
