"""Inputs of shapes that no setting was chosen on. Each function returns a table."""

import random
import string
from collections import defaultdict
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from inputs import halves, recombined, source_texts

# English, letter for letter in another script: two bytes, three bytes, and three that fold to two.
ALPHABETS = {
    "Cyrillic": [chr(0x430 + k) for k in range(26)],
    "Devanagari": [chr(0x915 + k) for k in range(20)] + [chr(0x93E + k) for k in range(6)],
    "Hangul": [chr(0xAC00 + 28 * 13 * k) for k in range(26)],
}


def mixed(texts: list[str], rows: int) -> list[str]:
    return list(islice(recombined(texts), rows))


def transliterated(texts: list[str], script: str) -> list[str]:
    table = str.maketrans(dict(zip(string.ascii_lowercase, ALPHABETS[script], strict=True)))
    return [text.lower().translate(table) for text in texts]


def in_script(script: str, data: Path) -> pa.Table:
    """About 200 MB of reviews."""
    if script == "Chinese":
        texts = pyarrow.csv.read_csv(data / "hotels-zh" / "test.csv")["text"].to_pylist()
        chance = random.Random(0)
        pairs = ((chance.choice(texts), chance.choice(texts)) for _ in range(550_000))
        return pa.table({"text": [a[: len(a) // 2] + b[len(b) // 2 :] for a, b in pairs]})
    texts = source_texts("reviews", data)
    texts = texts if script == "English" else transliterated(texts, script)
    mean = sum(len(text.encode()) for text in texts) / len(texts)
    return pa.table({"text": mixed(texts, int(2e8 / mean))})


def uneven(data: Path) -> pa.Table:
    """Headlines, among which one row in a thousand is up to 200 reviews long."""
    chance, reviews = random.Random(0), source_texts("reviews", data)
    texts = mixed(source_texts("headlines", data), 500_000)
    for row in range(0, len(texts), 1000):
        texts[row] = " ".join(chance.choices(reviews, k=chance.randint(1, 200)))
    return pa.table({"text": texts})


def wide(data: Path) -> pa.Table:
    texts, chance = mixed(source_texts("headlines", data), 100_000), np.random.default_rng(0)
    kinds = [
        lambda: chance.integers(0, 10**6, len(texts)),
        lambda: chance.random(len(texts)).round(4),
        lambda: pa.array(["north", "south", "east"]).take(chance.integers(0, 3, len(texts))),
    ]
    return pa.table({"text": texts} | {f"c{k}": kinds[k % 3]() for k in range(200)})


def queries(data: Path) -> pa.Table:
    texts = pyarrow.csv.read_csv(data / "clinc150" / "test.csv")["text"].to_pylist()
    return pa.table({"text": mixed(texts, 200_000)})


def tenfold(table: pa.Table, text: str, label: str) -> pa.Table:
    """Ten times the rows, each of them the halves of two texts that have the same label."""
    chance, labels = random.Random(0), table[label].to_pylist()
    texts, alike = [value or "" for value in table[text].to_pylist()], defaultdict(list)
    for value, name in zip(texts, labels, strict=True):
        alike[str(name)].append(halves(value)[1])
    rows = zip(10 * texts, 10 * labels, strict=True)
    texts = [halves(value)[0] + chance.choice(alike[str(name)]) for value, name in rows]
    return pa.table({"text": texts, "label": 10 * labels})


def scattered(folder: Path, data: Path, files: int = 3000, rows: int = 200) -> Path:
    if not folder.exists():
        table = pa.table({"text": mixed(source_texts("headlines", data), files * rows)})
        folder.mkdir()
        for k in range(files):
            pq.write_table(table.slice(k * rows, rows), folder / f"{k}.parquet")
    return folder
