"""Seeded fuzzing: whatever the bytes, the result is right or the error is clear."""

import random
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scorer
from scorer.errors import ScoreError
from scorer.tables.formats import open_reader
from scorer.tables.parquet import thrift
from scorer.tables.parquet.footer import read_footer
from scorer.tables.reader import ReadOptions

TABLE = pa.table(
    {
        "id": range(30),
        "tags": [[1, 2], None, []] * 10,
        "text": ["A great film", None, "A terrible film"] * 10,
    }
)


@pytest.fixture
def content():
    settings = {"row_group_size": 20, "write_page_checksum": True, "store_schema": False}
    pq.write_table(TABLE, "in.parquet", **settings)
    return Path("in.parquet").read_bytes()


def damaged(content, chance):
    data, at = bytearray(content), chance.randrange(len(content))
    match chance.randrange(6):
        case 0:
            del data[at : at + chance.choice([1, 5, len(data)])]
        case 1:
            data[at:at] = chance.randbytes(chance.randint(1, 4))
        case 2:
            data[at : at + 5] = b"\xfe\xff\xff\xff\x07"  # This is a very large size.
        case _:
            data[at] ^= 1 << chance.randrange(8)
    return bytes(data)


def test_a_footer_survives_decoding(content):
    footer = read_footer(pa.BufferReader(content))
    assert thrift.encode(thrift.decode(footer)) == footer


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"\x1c" * 100_000,  # Structs within structs.
        b"\x19" * 100_000,  # Lists within lists.
        b"\x19\xfc\xff\xff\xff\xff\x7f\x00",  # A list of billions.
        b"\x18\xff\xff\xff\xff\x7f\x00",  # A string of gigabytes.
        b"\x16" + b"\xff" * 20,  # An integer that does not end.
        b"\x1f\x00",  # An unknown type.
    ],
    ids=range(7),
)
def test_impossible_thrift_is_an_error(data):
    with pytest.raises(thrift.ThriftError):
        thrift.decode(data)


def test_damaged_thrift_is_an_error_or_can_be_written_back(content):
    footer, chance, decoded = read_footer(pa.BufferReader(content)), random.Random(0), 0
    for _ in range(1500):
        with suppress(thrift.ThriftError):
            struct = thrift.decode(damaged(footer, chance))
            decoded += 1
            assert thrift.decode(thrift.encode(struct)) == struct
    assert 100 < decoded < 1400


def test_damaged_pages_are_read_right_or_refused(content):
    """Only a page's body has a checksum, so damage to the footer could rename a column."""
    end = len(content) - 8 - len(read_footer(pa.BufferReader(content)))
    chance, refused = random.Random(1), 0
    for _ in range(300):
        Path("in.parquet").write_bytes(damaged(content[:end], chance) + content[end:])
        try:
            with open_reader("in.parquet", ReadOptions()) as reader:
                table = pa.concat_tables(c().table for c in reader.chunks(reader.schema, 256))
        except ScoreError:
            refused += 1
        else:
            assert table.to_pylist() == TABLE.to_pylist()
    assert 100 < refused < 300


def test_a_damaged_file_gives_its_own_values_or_no_output(content, sentiment, either_writer):
    chance, compared = random.Random(2), 0
    for trial in range(150):
        source, output = Path(f"{trial}.parquet"), Path(f"{trial}.out.parquet")
        source.write_bytes(damaged(content, chance))
        try:
            scorer.run(source, output, model=sentiment, threads=1)
        except ScoreError as error:
            assert str(source) in str(error)
            assert not output.exists()
            continue
        try:
            before = pq.ParquetFile(source).read()
        except (pa.ArrowException, OSError):
            continue  # A copied column is as unreadable as it was.
        after = pq.ParquetFile(output).read().select(before.column_names)
        assert after.to_pylist() == before.to_pylist()
        compared += 1
    assert compared > 10
