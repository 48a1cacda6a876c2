import datetime

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

MOMENT = datetime.datetime(2027, 3, 4, 5, 6, 7)
TIMES = [MOMENT, MOMENT.time(), datetime.timedelta(days=2, seconds=5)]


def written_columns(score, name):
    score("run", name, "-o", "out.xlsx", "--text", "text")
    columns = zip(*openpyxl.load_workbook("out.xlsx").active.values, strict=True)
    return {name: values for name, *values in columns}


def test_times_of_every_type_and_unit_stay_times(score):
    midnight = datetime.datetime(2027, 3, 4)
    expected = {pa.date32(): midnight, pa.date64(): midnight, pa.timestamp("us", "UTC"): MOMENT}
    for unit in ("s", "ms", "us", "ns"):
        clock = pa.time32(unit) if unit in ("s", "ms") else pa.time64(unit)
        expected |= zip([pa.timestamp(unit), clock, pa.duration(unit)], TIMES, strict=True)
    columns = {str(kind): pa.array([value, None], kind) for kind, value in expected.items()}
    pq.write_table(pa.table({"text": ["fine"] * 2, **columns}), "in.parquet")
    found = written_columns(score, "in.parquet")
    for kind, value in expected.items():
        assert found[str(kind)] == [value, None]


def test_times_that_excel_cannot_hold_become_text(score):
    columns = {
        "text": ["fine"],
        "old": [datetime.date(1885, 3, 1)],
        "zoned": pa.array([MOMENT], pa.timestamp("ms", "+09:00")),
        "exact": pa.array([1], pa.timestamp("ns")),
    }
    pq.write_table(pa.table(columns), "in.parquet")
    found = written_columns(score, "in.parquet")
    assert found["old"] == ["1885-03-01"]
    assert found["zoned"] == ["2027-03-04 14:06:07.000+0900"]
    assert found["exact"] == ["1970-01-01 00:00:00.000000001"]


def test_a_workbook_keeps_its_times(score):
    book = openpyxl.Workbook()
    shortfall = datetime.timedelta(hours=-36)
    for row in (["text", "a", "b", "c", "d"], ["fine", *TIMES, shortfall], ["bad"]):
        book.active.append(row)
    book.save("in.xlsx")
    found = written_columns(score, "in.xlsx")
    assert [found[name] for name in "abcd"] == [[value, None] for value in [*TIMES, shortfall]]


def test_a_workbook_s_cells_keep_their_types_in_a_mixed_column(score):
    cells = [*TIMES, datetime.datetime(2027, 3, 4), "n/a", 7, 2.5, True, "007", None, "=1+1"]
    book = openpyxl.Workbook()
    for row in [("text", "closed"), *(("fine", cell) for cell in cells)]:
        book.active.append(row)
    book.active.cell(len(cells) + 1, 2).data_type = "s"
    book.save("in.xlsx")
    found = written_columns(score, "in.xlsx")["closed"]
    assert [(type(cell), cell) for cell in found] == [(type(cell), cell) for cell in cells]
