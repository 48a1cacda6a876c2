import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scorer.tables.parquet.footer import Footer
from scorer.tables.parquet.pages import PageReader, rows_started

ROWS = st.lists(st.lists(st.integers(1, 20), min_size=1, max_size=3), min_size=1, max_size=30)


@pytest.mark.kernels
@given(ROWS, st.sampled_from(["1.0", "2.0"]), st.sampled_from(["none", "snappy", "zstd", "gzip"]))
def test_the_rows_that_start_among_the_first_values_are_counted(rows, version, codec):
    written = io.BytesIO()
    table = pa.table({"lists": [[[0] * length for length in row] for row in rows]})
    pq.write_table(table, written, data_page_version=version, compression=codec)
    file = pa.BufferReader(written.getvalue())
    footer = Footer(file)
    [chunk], [depth] = footer.groups[0].chunks, footer.columns[0].list_depths
    [page] = [page for page in PageReader(file, chunk, footer.start).pages() if page.is_data]
    expected = [number for number, row in enumerate(rows, 1) for _ in range(sum(row))]
    counts = np.arange(1, page.values + 1)
    assert rows_started(file, chunk, page, depth, counts).tolist() == expected
