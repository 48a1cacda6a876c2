import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from xlsxwriter.utility import xl_rowcol_to_cell

from scorer.tables.xlsx.measuring import HUGE, measure_sheet

pytestmark = pytest.mark.kernels

SIZES = np.array([1, 100, 10_000])
CELLS = {
    "style only": '<{p}c r="{at}" s="1" t="s"/>',
    "number": '<{p}c r="{at}"><{p}v>{value}</{p}v></{p}c>',
    "shared": '<{p}c r="{at}" t="s"><{p}v>{value}</{p}v></{p}c>',
    "shared, with spaces": '<{p}c t="s" r="{at}" s="2">\n  <{p}v>{value}</{p}v>\n</{p}c>',
    "formula": '<{p}c r="{at}" t="str"><{p}f ref="A1:Z9">B2</{p}f><{p}v>{value}</{p}v></{p}c>',
}
cell = st.tuples(
    st.sampled_from(list(CELLS)), st.integers(1, 2**20), st.integers(1, 2**14), st.integers(0, 3)
)


@given(st.lists(cell), st.sampled_from(["", "x:"]))
def test_a_sheet_is_measured_by_the_cells_that_have_values(cells, prefix):
    xml = "".join(
        f'<{prefix}row r="{2 * row}">'
        + CELLS[kind].format(p=prefix, at=xl_rowcol_to_cell(row - 1, column - 1), value=value)
        for kind, row, column, value in cells
    )
    loaded = [cell for cell in cells if cell[0] != "style only"]
    assert measure_sheet(xml.encode(), SIZES) == (
        max((row for _, row, _, _ in loaded), default=0),
        max((column for _, _, column, _ in loaded), default=0),
        sum(SIZES[value] for kind, _, _, value in loaded if "shared" in kind and value < 3),
    )


def test_long_numbers_do_not_overflow_and_the_xml_may_stop_anywhere():
    xml = b'"><c r="%s%s" t="s"><v>%s</v></c>' % (b"Z" * 30, b"9" * 30, b"9" * 30)
    assert measure_sheet(xml, SIZES) == (HUGE, HUGE, 0)
    assert {measure_sheet(xml[:stop], SIZES)[0] for stop in range(len(xml))} == {0, HUGE}
