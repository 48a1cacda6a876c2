import datetime
from pathlib import Path

import openpyxl
import pyarrow.parquet as pq
import pytest

from scorer.tables import archive

GOOD, BAD = "A great film, I loved it", "A terrible film, I hated it"


def save(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save("in.xlsx")
    return book


def scored(score, *options):
    score("run", "in.xlsx", "-o", "out.parquet", *options)
    return pq.read_table("out.parquet").drop_columns("confidence").to_pydict()


def test_titles_and_empty_rows_are_skipped_and_cells_keep_their_types(score):
    noon = datetime.datetime(2024, 2, 29, 12)
    midnight = datetime.datetime(2024, 3, 1)
    save(
        Sheet=[
            ["Reviews of March"],
            [],
            ["id", "Text ", None, "mixed", "when"],
            [1, GOOD, 0.5, "007", noon],
            [],
            [2, BAD, 2, 8, midnight],
            [3],
        ]
    )
    assert scored(score) == {
        "id": [1, 2, 3],
        "Text ": [GOOD, BAD, None],
        "column3": [0.5, 2.0, None],
        "mixed": ["007", "8", None],
        "when": [noon, midnight, None],
        "prediction": ["pos", "neg", None],
    }


def test_dates_that_are_stored_as_text_are_not_taken_for_the_text(score):
    save(Sheet=[["day", "review"], ["2024-01-02", GOOD]])
    assert scored(score)["prediction"] == ["pos"]


def test_a_sheet_without_a_header_loses_no_row(score):
    save(Sheet=[[GOOD], [], [BAD]])
    assert "--no-header" in score("run", "in.xlsx", code=1).err
    assert scored(score, "--no-header")["prediction"] == ["pos", None, "neg"]


def test_the_sheet_is_chosen_by_its_columns_and_never_by_chance(score):
    rows = [["id", "text"], [1, GOOD]]
    save(Notes=[["About this file"]], Empty=[], March=rows)
    assert scored(score)["id"] == [1]
    book = save(March=rows, April=[rows[0], [2, BAD]])
    assert "'March', 'April'" in score("run", "in.xlsx", code=1).err
    book["March"].sheet_state = "hidden"
    book.active = 1
    book.save("in.xlsx")
    assert scored(score)["id"] == [2]


def test_a_workbook_that_would_fill_the_memory_is_refused(score, monkeypatch):
    book = save(Sheet=[["text"], [GOOD]])
    book.active["XFD1048576"] = "stray"
    book.save("in.xlsx")
    assert "1,048,576 rows by 16,384 columns" in score("run", "in.xlsx", code=1).err

    xlsxwriter = pytest.importorskip("xlsxwriter")
    with xlsxwriter.Workbook("in.xlsx") as repeats:
        repeats.add_worksheet().write_column(0, 0, ["text", *["long " * 6000] * 50])
    monkeypatch.setattr(archive, "MAX_WHOLE_BYTES", 2**20)
    assert "over the limit of 1 MiB" in score("run", "in.xlsx", code=1).err


def test_a_file_that_is_no_workbook_is_refused(score):
    Path("in.xlsx").write_text("id,text\n")
    assert "is what its name says" in score("run", "in.xlsx", code=1).err
