import numpy as np
import pytest

from scorer.train.teaching import neighbours


@pytest.mark.parametrize("group_rows", [25_000, 150])
def test_neighbours_outvote_a_wrong_label(monkeypatch, group_rows):
    monkeypatch.setattr(neighbours, "GROUP_ROWS", group_rows)
    chance, classes = np.random.default_rng(0), np.arange(600) % 3
    embeddings = (np.eye(3)[classes] + 0.1 * chance.normal(size=(600, 3))).astype(np.float32)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    given = np.where(chance.random(600) < 0.1, (classes + 1) % 3, classes)
    shares = (0.2 + 0.4 * np.eye(3)[given]).astype(np.float32)
    spread = neighbours.NeighbourGraph(embeddings, 3).spread(shares)
    assert np.mean(spread.argmax(1) != classes) < np.mean(given != classes) / 2
    assert spread.sum(1) == pytest.approx(1, abs=1e-5)
