import datetime
from pathlib import Path

import openpyxl
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from openpyxl.utils.datetime import CALENDAR_MAC_1904, CALENDAR_WINDOWS_1900

import scorer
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

    with xlsxwriter.Workbook("in.xlsx") as repeats:
        repeats.add_worksheet().write_column(0, 0, ["text", *["long " * 6000] * 50])
    monkeypatch.setattr(archive, "MAX_WHOLE_BYTES", 2**20)
    assert "over the limit of 1 MiB" in score("run", "in.xlsx", code=1).err


def test_a_file_that_is_no_workbook_is_refused(score):
    Path("in.xlsx").write_text("id,text\n")
    assert "is what its name says" in score("run", "in.xlsx", code=1).err


def test_an_option_names_the_sheet(score):
    book = save(March=[["text"], [GOOD]], April=[["text"], [BAD]])
    assert "--sheet" in score("run", "in.xlsx", code=1).err
    assert "'March', 'April'" in score("run", "in.xlsx", "--sheet", "May", code=1).err
    book["April"].sheet_state = "hidden"
    book.save("in.xlsx")
    assert scored(score, "--sheet", "april")["prediction"] == ["neg"]
    scorer.run("in.xlsx", "out.parquet", sheet="March", overwrite=True)
    assert pq.read_table("out.parquet")["text"].to_pylist() == [GOOD]


def test_blank_rows_at_the_top_of_one_column_are_rows(score):
    save(Sheet=[[], [None, GOOD], ["", "#N/A"]])
    assert scored(score, "--no-header")["prediction"] == [None, "pos", None]


def test_a_row_of_errors_is_a_row_of_nulls(score):
    save(Sheet=[["id", "text"], [1, GOOD], ["#N/A", "#DIV/0!"]])
    assert scored(score)["id"] == [1, None]


@pytest.mark.parametrize("epoch", [CALENDAR_WINDOWS_1900, CALENDAR_MAC_1904])
def test_dates_before_the_first_that_excel_shows_keep_their_values(score, epoch):
    day, moment = datetime.date(1885, 3, 1), datetime.datetime(1066, 10, 14, 9, 30)
    book = save(Sheet=[["text", "day", "moment"], [GOOD, day, moment]])
    book.epoch = epoch
    book.save("in.xlsx")
    found = scored(score)
    assert (found["day"], found["moment"]) == ([day], [moment])


@pytest.mark.parametrize("number_format", ["yyyy-mm-dd", "[h]:mm", "0.00"])
def test_a_number_that_no_date_has_stays_a_number(score, number_format):
    numbers = [-5e11, 1e300, 5e11]
    book = save(Sheet=[["text", "when"], *([GOOD, number] for number in numbers)])
    for cell in book.active["B"]:
        cell.number_format = number_format
    book.save("in.xlsx")
    assert scored(score)["when"] == numbers


def test_formulas_without_values_are_refused_where_they_are_needed(score):
    save(Sheet=[["text", "total"], [GOOD, "=2*90"]])
    assert "formulas in 'total'" in score("run", "in.xlsx", code=1).err
    assert scored(score, "--keep", "text")["prediction"] == ["pos"]

    def save_with_results(*results):
        with xlsxwriter.Workbook("in.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write_column(0, 0, ["text", GOOD, BAD])
            for row, result in enumerate(results, 1):
                sheet.write_formula(row, 1, "=C1", value=result)

    save_with_results(0, 0)  # This is what XlsxWriter saves unless it is given the results.
    assert "formulas in 'column2'" in score("run", "in.xlsx", code=1).err
    save_with_results(0, 7)
    assert scored(score, "--overwrite")["column2"] == [0, 7]


def test_a_merged_cell_belongs_to_each_of_its_rows(score):
    rows = [["Tickets"], ["queue", "text", "id"], ["a", GOOD, 1], [None, BAD, 2], [], [None, BAD]]
    book = save(Sheet=rows)
    for cells in ("A1:C1", "A3:A5"):
        book.active.merge_cells(cells)
    book.save("in.xlsx")
    assert scored(score)["queue"] == ["a", "a", None]
