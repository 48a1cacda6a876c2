"""The reader agrees with Python's `json`, line by line, on seeded and damaged input."""

import json
import random
from pathlib import Path

import pyarrow as pa
import pytest

from scorer.tables.formats import open_reader
from scorer.tables.reader import ReadOptions

pytestmark = pytest.mark.kernels

KEYS = ["a", "b", "é", 'q"', ""]
SCALARS = [None, True, False, 0, -12, 2**53 + 1, 10**30, 0.5, -1e-7, 1e300]
DAMAGE = [*'{}[]",:\\ \t0-.eu\0', "", "\\u12", "null", "} {", "01"]


def invent_text(chance):
    return "".join(chance.choices('ab "\\/\n\t\x01é中😀NI{', k=chance.randrange(6)))


def invent_value(chance, depth):
    match chance.randrange(4 if depth else 2):
        case 0:
            return chance.choice(SCALARS)
        case 1:
            return invent_text(chance)
        case 2:
            return [invent_value(chance, depth - 1) for _ in range(chance.randrange(3))]
    return invent_object(chance, depth - 1)


def invent_object(chance, depth=2):
    return {key: invent_value(chance, depth) for key in chance.sample(KEYS, chance.randrange(4))}


def invent_line(chance):
    line = json.dumps(invent_object(chance), ensure_ascii=chance.random() < 0.5)
    for _ in range(chance.choice([0, 0, 1, 2])):
        at = chance.randrange(len(line) + 1)
        line = line[:at] + chance.choice(DAMAGE) + line[at + chance.choice([0, 1, 99]) :]
    return line


def parsed(line):
    try:
        value = json.loads(line)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def read(lines, wanted, size):
    Path("in.jsonl").write_text("\n".join(lines))
    bad_rows = {}
    with open_reader("in.jsonl", ReadOptions(), bad_rows=bad_rows) as reader:
        rows = [row for chunk in reader.chunks(wanted, size) for row in chunk().table.to_pylist()]
        return rows, bad_rows


@pytest.mark.parametrize("seed", range(4))
def test_each_line_is_judged_and_read_as_python_does(seed):
    chance = random.Random(seed)
    lines = [invent_line(chance) for _ in range(2000)]
    rows, bad_rows = read(lines, pa.schema([(key, pa.json_()) for key in KEYS]), 10 * 9**seed + 200)
    objects = [parsed(line) for line in lines]
    found = [[json.loads(value or "null") for value in row.values()] for row in rows]
    assert found == [[row.get(key) for key in KEYS] for row in objects if row is not None]
    assert bad_rows == {
        at + 1: line.encode()
        for at, line in enumerate(lines)
        if objects[at] is None and line.strip(" \t")
    }


def test_strings_lose_their_escapes():
    chance = random.Random(0)
    texts = [invent_text(chance) for _ in range(1000)]
    lines = [json.dumps({"a": text}) for text in texts]
    lines += [r'{"a": "\ud83d\u0041\/"}', r'{"a": 1, "\u0061": "last"}']
    rows, _ = read(lines, pa.schema([("a", pa.string())]), 4096)
    assert [row["a"] for row in rows] == [*texts, r"\ud83dA/", "last"]


def test_numbers_that_json_lacks_become_null():
    lines = ['{"a": [NaN,NaN, -Infinity, Infinity, -1, "NaN"]}']
    rows, _ = read(lines, pa.schema([("a", pa.json_())]), 4096)
    assert rows == [{"a": '[null,null,null,null,-1,"NaN"]'}]
