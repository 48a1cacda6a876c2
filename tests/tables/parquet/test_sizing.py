import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scorer
from scorer.tables.formats import open_reader
from scorer.tables.parquet.spec import ChunkField, File, Group, Metadata
from scorer.tables.parquet.thrift import items
from scorer.tables.reader import ReadOptions

TEXTS = [
    f"{'great' if at % 3 else 'awful'} film number {at}" if at % 11 else None for at in range(1000)
]
TABLE = pa.table({"id": range(1000), "text": TEXTS})


def batches(*limits):
    with open_reader("in.parquet", ReadOptions()) as reader:
        chunks = list(reader.chunks(reader.schema, *limits))
        return [chunk().table for chunk in chunks[::-1]][::-1]


def test_small_row_groups_share_batches_within_the_limits():
    pq.write_table(TABLE, "in.parquet", row_group_size=10)
    assert batches() == [TABLE]
    assert list(map(len, batches(2**20, 255))) == [250] * 4
    small = batches(5000)
    assert pa.concat_tables(small) == TABLE
    assert 2500 < max(table.nbytes for table in small) <= 5000


@pytest.mark.parametrize("has_statistics", [True, False])
def test_groups_that_repeat_a_long_text_are_read_alone(edit_footer, has_statistics):
    pq.write_table(pa.table({"text": ["long " * 4000] * 400}), "in.parquet", row_group_size=100)

    def remove_statistics(footer):
        for group in items(footer, File.GROUPS):
            del items(group, Group.CHUNKS)[0][ChunkField.METADATA].value[Metadata.SIZE_STATISTICS]

    if not has_statistics:
        edit_footer(remove_statistics)
    assert max(map(len, batches())) <= 100


def test_each_row_of_a_bundle_gets_its_own_result(either_writer):
    pq.write_table(TABLE, "in.parquet", row_group_size=7)
    scorer.run("in.parquet", "out.parquet")
    found, expected = pq.read_table("out.parquet"), scorer.load().score(TEXTS)
    assert found.select(TABLE.column_names) == TABLE
    assert found["prediction"] == expected["prediction"]
    assert found["confidence"].to_pylist() == pytest.approx(expected["confidence"].to_pylist())
