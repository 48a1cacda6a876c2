import base64
import datetime
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from scorer.tables.parquet.spec import ChunkField, Element, File, Group, Metadata
from scorer.tables.parquet.thrift import BINARY, I32, I64, STRUCT, Value, items

TABLE = pa.table(
    {
        "id": range(500, 540),
        "tags": [[1, 2], None, [], [3]] * 10,
        "text": ["A great film", "A terrible film"] * 20,
    }
)


def write(table=TABLE, **settings):
    pq.write_table(table, "in.parquet", compression="gzip", **settings)


def was_copied():
    """Encoding afresh would have chosen Snappy."""
    return pq.read_metadata("in.scored.parquet").row_group(0).column(0).compression == "GZIP"


def assert_same_for_every_reader():
    names = pq.read_schema("in.parquet").names
    readers = [
        lambda path: pq.read_table(path).select(names).to_pylist(),
        lambda path: pl.read_parquet(path).select(names).rows(),
        lambda path: duckdb.read_parquet(path).select(*names).fetchall(),
    ]
    for read in readers:
        assert read("in.scored.parquet") == read("in.parquet")


def first_chunk(footer):
    return items(items(footer, File.GROUPS)[0], Group.CHUNKS)[0]


def first_metadata(footer):
    return first_chunk(footer)[ChunkField.METADATA].value


@pytest.mark.parametrize(
    ("writer", "copied"),
    [
        ("parquet-cpp-arrow version 14.0.2", True),
        ("parquet-mr version 1.13.1 (build db41831)", True),
        ("parquet-rs version 53.0.0", True),
        ("parquet-cpp version 1.5.1-SNAPSHOT", False),
        ("parquet-mr version 1.2.8", False),
        ("parquet-mr", False),
        ("impala version 1.3.0-INTERNAL (build 8a48ddb)", False),
        ("", False),
    ],
)
def test_only_known_writers_are_copied(score, edit_footer, writer, copied):
    write(data_page_version="1.0")
    edit_footer(lambda footer: footer.update({File.CREATED_BY: Value(BINARY, writer.encode())}))
    score("run", "in.parquet")
    assert was_copied() == copied
    assert_same_for_every_reader()


@pytest.mark.parametrize("tool", ["pyarrow", "duckdb", "polars"])
def test_files_of_todays_tools_are_copied(score, tool):
    source = TABLE.append_column("share", pa.array([0.5, float("nan")] * 20))
    if tool == "pyarrow":
        write(source, write_page_index=True, write_page_checksum=True)
    elif tool == "duckdb":
        duckdb.from_arrow(source).write_parquet("in.parquet", compression="gzip")
    else:
        pl.from_arrow(source).write_parquet("in.parquet", compression="gzip")
    score("run", "in.parquet")
    assert was_copied()
    query = "select count(*) from 'in.scored.parquet' where confidence > 0.4 and id >= 530"
    assert duckdb.sql(query).fetchall() == [(10,)]


@pytest.mark.parametrize(
    "part",
    [
        lambda footer: footer,
        lambda footer: items(footer, File.GROUPS)[0],
        lambda footer: items(footer, File.SCHEMA)[1],
        first_chunk,
        first_metadata,
    ],
)
def test_an_unknown_field_means_encoding_afresh(score, edit_footer, part):
    write()
    edit_footer(lambda footer: part(footer).update({40: Value(I64, 4)}))
    score("run", "in.parquet")
    assert not was_copied()
    assert_same_for_every_reader()


def test_a_chunk_that_overlaps_the_next_is_not_copied(score, edit_footer):
    def overstate(footer):
        metadata = first_metadata(footer)
        metadata[Metadata.SIZE] = Value(I64, metadata[Metadata.SIZE].value + 30)

    write()
    edit_footer(overstate)
    score("run", "in.parquet")
    assert not was_copied()
    assert pq.read_table("in.scored.parquet").select(TABLE.column_names) == TABLE


def test_a_dictionary_offset_of_zero_is_put_right(score, edit_footer):
    def misplace(footer):
        metadata = first_metadata(footer)
        metadata[Metadata.DATA_OFFSET] = metadata[Metadata.DICTIONARY_OFFSET]
        metadata[Metadata.DICTIONARY_OFFSET] = Value(I64, 0)

    write()
    edit_footer(misplace)
    score("run", "in.parquet")
    assert pq.read_metadata("in.scored.parquet").row_group(0).column(0).dictionary_page_offset == 4
    assert pl.read_parquet("in.scored.parquet")["id"].to_list() == TABLE["id"].to_pylist()


@pytest.mark.parametrize("dictionary", [True, False])
def test_a_wrong_checksum_fails_the_file(score, either_writer, dictionary):
    settings = {"use_dictionary": dictionary, "write_statistics": False, "max_rows_per_page": 8}
    pq.write_table(TABLE, "in.parquet", compression="none", write_page_checksum=True, **settings)
    content = Path("in.parquet").read_bytes()
    Path("in.parquet").write_bytes(content.replace(b"\x19\x02\0\0", b"\x19\x03\0\0"))
    assert "checksum" in score("run", "in.parquet", code=1).err
    assert not Path("in.scored.parquet").exists()


@pytest.mark.parametrize("plain_footer", [True, False])
@pytest.mark.parametrize("output", ["out.parquet", "out.jsonl"])
def test_encrypted_files_are_refused(score, plain_footer, output):
    encryption = pytest.importorskip("pyarrow.parquet.encryption", exc_type=ImportError)

    class Client(encryption.KmsClient):
        def wrap_key(self, key, _):
            return base64.b64encode(key)

    wanted = encryption.EncryptionConfiguration(
        "a", column_keys={"b": ["id"]}, plaintext_footer=plain_footer
    )
    factory = encryption.CryptoFactory(lambda _: Client())
    connection = encryption.KmsConnectionConfig()
    write(encryption_properties=factory.file_encryption_properties(connection, wanted))
    assert "is encrypted" in score("run", "in.parquet", "-o", output, "--keep=text", code=1).err


def test_chunks_in_another_file_are_refused(score, edit_footer):
    write()
    path = {ChunkField.FILE_PATH: Value(BINARY, b"part-0.parquet")}
    edit_footer(lambda footer: first_chunk(footer).update(path))
    assert "'part-0.parquet'" in score("run", "in.parquet", code=1).err


def test_the_footers_own_keys_stay(score, either_writer):
    with pq.ParquetWriter("in.parquet", TABLE.schema) as writer:
        writer.write_table(TABLE)
        writer.add_key_value_metadata({"owner": "us", "parquet.avro.schema": "{}"})
    score("run", "in.parquet")
    keys = pq.read_metadata("in.scored.parquet").metadata
    assert set(keys) == {b"ARROW:schema", b"owner", b"score.model"}
    assert keys[b"owner"] == b"us"


@pytest.mark.parametrize(
    ("keep", "expected"), [([], [2, 0]), (["text", "id"], [0, 1]), (["text"], [0]), (["id"], [])]
)
def test_sort_keys_stay_as_far_as_they_hold(score, either_writer, keep, expected):
    keys = [pq.SortingColumn(2, descending=True), pq.SortingColumn(0)]
    part = TABLE.sort_by([("text", "descending"), ("id", "ascending")])
    write(pa.concat_tables([part, part]), row_group_size=40, sorting_columns=keys)
    score("run", "in.parquet", *[f"--keep={name}" for name in keep])
    after = pq.read_metadata("in.scored.parquet")
    found = after.row_group(0).sorting_columns
    assert [key.column_index for key in found] == expected
    if expected:
        assert (found[0].descending, after.row_group(0).num_rows) == (True, 40)


@pytest.mark.parametrize(
    "value",
    [
        "interval 3 month",
        "uuid '00000000-0000-0000-0000-000000000007'",
        "'{\"a\": 1}'::json",
        "timetz '01:02:03+00'",
        "'POINT(1 2)'::geometry",
        "{'a': 1}::variant",
    ],
)
def test_rarer_types_stay(score, either_writer, value):
    duckdb.sql(f"copy (select 'fine' as text, {value} as rare) to 'in.parquet'")
    score("run", "in.parquet")
    query = "select typeof(rare), rare::varchar from '{}.parquet'"
    after = duckdb.sql(query.format("in.scored")).fetchall()
    assert after == duckdb.sql(query.format("in")).fetchall()


def test_an_unknown_logical_type_stays(score, edit_footer):
    write(TABLE.append_column("new", pa.array([b"\x01"] * 40)), store_schema=False)
    unknown = {Element.LOGICAL_TYPE: Value(STRUCT, {99: Value(STRUCT, {})})}
    edit_footer(lambda footer: items(footer, File.SCHEMA)[-1].update(unknown))
    score("run", "in.parquet")
    assert not was_copied()
    assert pq.read_table("in.scored.parquet")["new"].to_pylist() == [b"\x01"] * 40


def test_an_enum_stays_text(score, edit_footer, either_writer):
    write(TABLE.append_column("suit", pa.array([b"hearts"] * 40)), store_schema=False)
    enum = {Element.CONVERTED_TYPE: Value(I32, 4)}
    edit_footer(lambda footer: items(footer, File.SCHEMA)[-1].update(enum))
    score("run", "in.parquet")
    assert duckdb.sql("select distinct suit from 'in.scored.parquet'").fetchall() == [("hearts",)]


@pytest.mark.parametrize("nested", [False, True])
def test_int96_keeps_its_nanoseconds(score, either_writer, nested):
    moments = pa.array([1_700_000_000_123_456_789, None], pa.timestamp("ns"))
    if nested:
        moments = pa.ListArray.from_arrays([0, 2, 2], moments)
    table = pa.table({"text": ["fine", "bad"], "when": moments})
    write(table, use_deprecated_int96_timestamps=True, store_schema=False)
    score("run", "in.parquet")
    after = pq.ParquetFile("in.scored.parquet")
    assert after.read()["when"] == pq.read_table("in.parquet")["when"]
    assert after.schema.column(1).physical_type == "INT96"


def test_int96_that_no_unit_holds_is_copied_or_refused(score):
    far = [datetime.datetime(9999, 12, 31)]
    table = pa.table({"text": ["fine"], "far": far, "exact": pa.array([1], pa.timestamp("ns"))})
    write(table, use_deprecated_int96_timestamps=True, store_schema=False)
    assert "nanoseconds in 'exact'" in score("run", "in.parquet", "-o", "out.csv", code=1).err
    score("run", "in.parquet")
    assert pq.read_table("in.scored.parquet")["exact"] == table["exact"]


def test_a_legacy_timestamp_gains_no_time_zone(score, edit_footer, either_writer):
    moments = pa.array(range(40), pa.timestamp("us", "UTC"))
    write(TABLE.append_column("when", moments), store_schema=False)
    edit_footer(lambda footer: items(footer, File.SCHEMA)[-1].pop(Element.LOGICAL_TYPE))
    score("run", "in.parquet")
    assert_same_for_every_reader()
