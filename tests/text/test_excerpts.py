import random

import pyarrow as pa

from scorer.text.excerpts import LONGEST_WORD, excerpts, without_long


def plain_excerpt(text, size):
    def boundary(cut, limit, step):
        near = range(cut, limit, step)[:LONGEST_WORD]
        spaces = [at for at in near if data[at] <= 32]
        starts = [at for at in range(cut, limit, step) if data[at] & 0xC0 != 0x80]
        return [*spaces, *starts, limit][0]

    data = text.encode()
    if len(data) <= size:
        return text
    head, tail = boundary(size // 2, 0, -1), boundary(len(data) - size // 2, len(data), 1)
    return (data[:head] + b" " + data[tail:]).decode()


def test_a_long_text_keeps_whole_words_from_both_ends():
    texts = pa.array(["one two three four five six seven", None, "short"])
    kept = excerpts(texts, 22).to_pylist()
    assert [text.split() for text in kept] == [["one", "two", "six", "seven"], [], ["short"]]


def test_excerpts_equal_plain_python_and_split_no_character():
    chance = random.Random(0)
    for size in (1, 2, 3, 7, 20, 61):
        alphabets = [chance.choice(["ab \n", "é房👍a", "é房👍abcdefg "]) for _ in range(200)]
        texts = ["".join(chance.choices(letters, k=chance.randrange(90))) for letters in alphabets]
        found = excerpts(pa.array(["skipped", *texts])[1:], size).to_pylist()
        assert found == [plain_excerpt(text, size) for text in texts]


def test_a_text_above_the_size_is_skipped_whole():
    texts = pa.array(["skipped", "abcd", "abcde", None, "ééé"])[1:]
    assert without_long(texts, 4).to_pylist() == ["abcd", None, None, None]
