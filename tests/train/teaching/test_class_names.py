from pathlib import Path

import numpy as np
import pytest

from scorer.errors import ScoreError
from scorer.train.teaching.class_names import class_probabilities, read_class_names


def test_names_are_read_as_they_are_saved():
    Path("c.txt").write_bytes(
        "\ufefflost_card \r\n\r\nBillPay\tpaying a bill\r\n7\tnews\t\r\n".encode()
    )
    labels, descriptions = read_class_names("c.txt")
    assert labels.values == ["7", "BillPay", "lost_card"]
    assert descriptions == ["news", "Bill Pay: paying a bill", "lost card"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"spam, ham", "put one name on each line"),
        (b"spam\nham\nSpam", "Line 3 of c.txt repeats the class"),
        (b"spam\n\tother", "no name before its tab"),
        (b"0\n1", "no words to go by"),
        ("spam\nham".encode("utf-16"), "not text in UTF-8"),
    ],
)
def test_a_faulty_file_is_explained(content, message):
    Path("c.txt").write_bytes(content)
    with pytest.raises(ScoreError, match=message):
        read_class_names("c.txt")


def test_the_texts_correct_a_vague_name():
    chance = np.random.default_rng(0)
    centers, classes = chance.normal(size=(30, 24)), np.arange(900) % 30
    texts = centers[classes] + 0.5 * chance.normal(size=(900, 24))
    names = centers + 1.1 * chance.normal(size=centers.shape)
    texts, names = (v / np.linalg.norm(v, axis=1, keepdims=True) for v in (texts, names))
    by_name = np.mean((texts @ names.T).argmax(1) == classes)
    assert np.mean(class_probabilities(texts, names).argmax(1) == classes) > by_name + 0.05
