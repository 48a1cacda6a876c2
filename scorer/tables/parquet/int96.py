"""Choose the unit in which INT96 timestamps are read.

They hold nanoseconds over any span of years. Arrow has either nanoseconds, from 1677 to 2262, or
microseconds, and loses what does not fit in silence.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from scorer.compute.arrays import Array
from scorer.tables.parquet.footer import Footer
from scorer.tables.parquet.spec import Element, Type
from scorer.tables.parquet.thrift import I32, get

MAX_MICROSECONDS = 2**63 // 1000 - 1  # That many still fit as nanoseconds.


def int96_columns(footer: Footer) -> list[int]:
    return [
        at
        for at, column in enumerate(footer.columns)
        if any(get(element, Element.TYPE, I32, -1) == Type.INT96 for element in column.elements)
    ]


def choose_unit(source: pa.NativeFile, footer: Footer) -> tuple[str, list[int]]:
    """Return the unit, and the columns that would lose digits in it."""
    columns = int96_columns(footer)
    if not columns or any(key.startswith(b"org.apache.spark.") for key in footer.key_values()):
        return "us", []  # Spark has only microseconds.
    files = [
        pq.ParquetFile(source, coerce_int96_timestamp_unit=unit, pre_buffer=False)
        for unit in ("us", "ns")
    ]
    fine, far = set(), False
    for at in columns:
        for leaf in footer.columns[at].leaves:
            if not any(g.rows and g.chunks[leaf].type == Type.INT96 for g in footer.groups):
                continue
            for micro, nano in zip(*(_numbers(file, leaf) for file in files), strict=True):
                far |= bool((np.abs(micro) > MAX_MICROSECONDS).any())
                if (micro * 1000 != nano).any():  # Both sides wrap around alike.
                    fine.add(at)
    if fine and not far:
        return "ns", []
    return "us", sorted(fine)


def _numbers(file: pq.ParquetFile, leaf: int) -> Iterator[Array]:
    groups = range(file.num_row_groups)
    for batch in file.reader.iter_batches(2**16, groups, [leaf], use_threads=False):
        values = batch.column(0)
        while pa.types.is_nested(values.type):
            values = values.field(0) if pa.types.is_struct(values.type) else values.values
        yield np.from_dlpack(values.drop_null().view(pa.int64()))
