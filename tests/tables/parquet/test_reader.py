import random
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from scorer.errors import ScoreError
from scorer.tables.formats import open_reader
from scorer.tables.parquet import runs, sizing
from scorer.tables.reader import ReadOptions


def flat_table(rows=12_000):
    chance = random.Random(0)
    texts = [
        chance.randbytes(chance.randrange(200)).hex() if at % 7 else None for at in range(rows)
    ]
    return pa.table(
        {
            "when": pa.array(range(rows), pa.timestamp("ms", "Asia/Tokyo")),
            "text": pa.array(texts, pa.large_string()),
            "price": pa.array([Decimal(at % 9) for at in range(rows)], pa.decimal128(5, 2)),
        }
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"data_page_version": "1.0", "write_page_checksum": True, "row_group_size": 7000},
        {"data_page_version": "2.0", "compression": "zstd", "use_dictionary": False},
        {"data_page_version": "2.0", "compression": "snappy", "write_page_checksum": True},
    ],
)
@pytest.mark.parametrize("small_page", [0, 2**16])  # Arrow decompresses small pages itself.
def test_workers_decode_runs_of_pages_in_any_order(monkeypatch, settings, small_page):
    monkeypatch.setattr(runs, "SMALL_PAGE_BYTES", small_page)
    monkeypatch.setattr(sizing, "RUN_OVERHEAD", 0)
    table = flat_table()
    small = {"data_page_size": 2**13, "dictionary_pagesize_limit": 2**13, "write_batch_size": 50}
    pq.write_table(table, "in.parquet", **small, **settings)
    with open_reader("in.parquet", ReadOptions()) as reader, ThreadPoolExecutor(3) as workers:
        monkeypatch.setattr(reader, "_stream", None)  # Nothing may be decoded in order.
        chunks = list(reader.chunks(reader.schema, 2**18))
        batches = list(workers.map(lambda chunk: chunk(), chunks[::-1]))[::-1]
    assert pa.concat_tables(batch.table for batch in batches) == table
    assert max(batch.table.nbytes for batch in batches) < 2**19
    assert batches[-1].progress == 1


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("has_checksums", [True, False])
def test_damage_to_large_snappy_pages_is_a_clear_error(version, has_checksums):
    chance = random.Random(0)
    words = [chance.randbytes(4).hex() for _ in range(99)]
    texts = [" ".join(chance.choices(words, k=30)) if at % 9 else None for at in range(3000)]
    table = pa.table({"text": texts})
    settings = {"data_page_size": 2**17, "write_batch_size": 50, "use_dictionary": False}
    settings |= {"data_page_version": version, "write_page_checksum": has_checksums}
    pq.write_table(table, "in.parquet", **settings)
    content = Path("in.parquet").read_bytes()
    refused = 0
    for at in [*range(4, 40), *chance.sample(range(len(content) - 3000), 20)]:
        Path("in.parquet").write_bytes(content[:at] + bytes([content[at] ^ 16]) + content[at + 1 :])
        try:
            with open_reader("in.parquet", ReadOptions()) as reader:
                chunks = reader.chunks(reader.schema, 2**19)
                found = pa.concat_tables(chunk().table for chunk in chunks)
        except ScoreError:
            refused += 1
        else:
            assert found == table if has_checksums else len(found) == len(table)
    assert refused >= (20 if has_checksums else 5)


@pytest.mark.parametrize("kind", ["distinct", "repeated, then distinct", "repeated in a list"])
def test_huge_rows_after_tiny_ones_come_in_bounded_batches(monkeypatch, kind):
    monkeypatch.setattr(sizing, "MAX_DECODED", 2**20)
    huge = ["x" * 50_000 + str(at * (kind == "distinct")) for at in range(300)]
    texts = ["tiny"] * 100_000 + huge
    if kind == "repeated, then distinct":
        texts += [str(at) * 1000 for at in range(300)]
    column = [[text] for text in texts] if kind == "repeated in a list" else texts
    settings = {"write_batch_size": 4, "data_page_size": 2**17, "dictionary_pagesize_limit": 2**17}
    pq.write_table(pa.table({"text": column}), "in.parquet", compression="zstd", **settings)
    with open_reader("in.parquet", ReadOptions()) as reader:
        tables = [chunk().table for chunk in reader.chunks(reader.schema)]
    assert pa.concat_tables(tables)["text"].to_pylist() == column
    assert max(table.nbytes for table in tables) < 3 * 2**20


def test_a_page_that_expands_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(sizing, "MAX_PAGE_BYTES", 2**20)
    chance = random.Random(0)
    table = pa.table({"blank": [b" " * 2**22], "noise": [chance.randbytes(2**22)]})
    pq.write_table(table, "in.parquet", compression="zstd")
    with open_reader("in.parquet", ReadOptions()) as reader:
        assert reader.read(reader.select(["noise"])) == table.select(["noise"])
        with pytest.raises(ScoreError, match="over the limit of 1 MiB"):
            reader.read(reader.schema)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_prefix_encoded_repeats_come_in_bounded_batches(monkeypatch, version):
    monkeypatch.setattr(sizing, "MAX_DECODED", 2**20)
    column = ["a", None] * 2000 + ["long " * 10_000] * 400
    settings = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    pq.write_table(pa.table({"text": column}), "in.parquet", data_page_version=version, **settings)
    with open_reader("in.parquet", ReadOptions()) as reader:
        tables = [chunk().table for chunk in reader.chunks(reader.schema)]
    assert pa.concat_tables(tables)["text"].to_pylist() == column
    assert max(table.nbytes for table in tables) < 2**21


@pytest.mark.parametrize("kind", ["numbers", "nulls", "lists"])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_a_few_long_lists_among_short_ones_come_in_bounded_batches(monkeypatch, version, kind):
    monkeypatch.setattr(sizing, "MAX_DECODED", 2**19)
    item = {"numbers": 7, "nulls": None, "lists": [7]}[kind]
    short = [[[1]] if kind == "lists" else [1], [], None] * 20_000
    table = pa.table({"items": short + [[item] * 10_000] * 100 + short})
    pq.write_table(table, "in.parquet", data_page_version=version)
    with open_reader("in.parquet", ReadOptions()) as reader:
        tables = [chunk().table for chunk in reader.chunks(reader.schema)]
    assert pa.concat_tables(tables) == table
    assert max(table.nbytes for table in tables) < 2**20
