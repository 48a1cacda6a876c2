"""fastText's prediction in plain Python, against which an imported model is checked.

It follows fastText's own steps on the file's own matrices, and shares no code with the encoder or
the graph, apart from the Huffman tree. Unlike fastText, it does not add 1e-5 to each probability,
and it computes the sigmoid exactly.
"""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array
from scorer.export.fasttext_file import FastTextFile, huffman_tree, spellings

TOKEN = re.compile(rb"[^ \t\n\v\f\r\0]+")
CHARACTER = re.compile(rb".[\x80-\xbf]{0,3}", re.DOTALL)
END_OF_TEXT = b"</s>"


def probabilities(model: FastTextFile, columns: list[pa.Array]) -> Array:
    """Return each text's probabilities, which are zeros if fastText would give no label."""
    texts = [TOKEN.findall(text or b"") for text in columns[0].cast(pa.large_binary()).to_pylist()]
    used = {END_OF_TEXT, *chain(*texts)}
    known = {word: row for row, word in enumerate(spellings(model.words)) if word in used}
    outputs = model.outputs.read(0, model.outputs.rows).astype(np.float64)
    found = np.zeros((len(texts), len(outputs)))
    for text, rows in enumerate(_rows_of_texts(model, texts, known)):
        if rows:
            total = sum(uses * model.inputs.read(row, row + 1)[0] for row, uses in rows.items())
            found[text] = _activate(model, outputs @ total / rows.total())
    return found


def _rows_of_texts(
    model: FastTextFile, texts: list[list[bytes]], known: dict[bytes, int]
) -> Iterator[Counter[int]]:
    """Count how often each text uses each row of the input matrix."""
    labels = set(spellings(model.labels))
    first_bucket = len(model.words[1])
    kept = None if model.kept_buckets is None else model.kept_buckets.tolist()
    position_of = {bucket: position for position, bucket in enumerate(kept or [])}
    for tokens in texts:
        tokens = [*tokens, END_OF_TEXT]
        tokens = tokens[: tokens.index(END_OF_TEXT) + 1]
        words = [t for t in tokens if t in known or not (t in labels or t.startswith(b"__label__"))]
        buckets = [key % model.buckets for key in _ngram_hashes(model, words)]
        if kept is not None:
            buckets = [position_of[bucket] for bucket in buckets if bucket in position_of]
        rows = Counter(first_bucket + bucket for bucket in buckets)
        yield rows + Counter(known[word] for word in words if word in known)


def _ngram_hashes(model: FastTextFile, words: list[bytes]) -> Iterator[int]:
    for word in words:
        characters = [] if word == END_OF_TEXT else CHARACTER.findall(b"<" + word + b">")
        for length in range(model.min_characters, model.max_characters + 1):
            margin = 1 if length == 1 else 0  # Neither "<" nor ">" is an n-gram by itself.
            for start in range(margin, len(characters) - length + 1 - margin):
                yield _fnv(b"".join(characters[start : start + length]))
    hashes = [_signed(_fnv(word), 32) for word in words]
    for start, key in enumerate(hashes):
        for following in hashes[start + 1 : start + model.max_words]:
            key = (key * 116049371 + following) % 2**64
            yield key


def _signed(value: int, bits: int) -> int:
    """Read an unsigned number of so many bits as two's complement."""
    return value - 2**bits if value >= 2 ** (bits - 1) else value


def _fnv(data: bytes) -> int:
    key = 2166136261
    for byte in data:
        key = (key ^ _signed(byte, 8)) * 16777619 % 2**32
    return key


def _activate(model: FastTextFile, scores: Array) -> Array:
    if model.loss == "softmax":
        powers: Array = np.exp(scores - scores.max())
        return powers / float(powers.sum())
    sigmoids: Array = (1 + np.tanh(scores / 2)) / 2
    if model.loss != "hs":
        return sigmoids
    labels = len(scores)
    of_node = np.ones(2 * labels - 1)  # The probability of reaching each node of the tree.
    for inner, (left, right) in reversed(list(enumerate(huffman_tree(model.label_counts)))):
        of_node[left] = of_node[labels + inner] * (1 - sigmoids[inner])
        of_node[right] = of_node[labels + inner] * sigmoids[inner]
    return of_node[:labels]
