import csv
from pathlib import Path

import pytest

from scorer.errors import ScoreError
from scorer.tables.formats import open_reader
from scorer.tables.reader import ReadOptions

pytestmark = pytest.mark.kernels


def read(name, text, expected=("text",), size=2**20, bad_rows=None, **options):
    Path(name).write_bytes(text.encode())
    with open_reader(name, ReadOptions(**options), expected, bad_rows) as reader:
        tables = [chunk().table for chunk in reader.chunks(reader.schema, size)]
        return [reader.names, *(list(row.values()) for t in tables for row in t.to_pylist())]


@pytest.mark.parametrize(
    "lines",
    [
        ["warm, funny", "slow, dull", "long, loud"],
        ['"Great," she said, twice', '"An open quote', "plain; simple", 'and an end"'],
        ['"All in quotes."', "text, as they say, is all", "a\ttab", "no more"],
    ],
)
def test_each_line_of_prose_is_one_text(lines):
    rows = [[line] for line in lines]
    text = "\r\n".join(lines)
    assert read("a.txt", text) == read("a.txt", text, header=False) == [["column1"], *rows]


def test_lines_of_prose_may_have_a_header():
    assert read("a.txt", 'text\nyes, yes\n"No," I said\n') == [
        ["text"],
        ["yes, yes"],
        ['"No," I said'],
    ]
    assert read("a.txt", 'text\n"yes, yes"\n') == [["text"], ["yes, yes"]]
    with pytest.raises(ScoreError, match="--no-quotes"):
        read("a.txt", 'text\n"one\ntwo"\n')


def test_bare_quotes_early_on_show_that_a_late_quote_encloses_nothing():
    lines = ["text", 'he said "no"', *["fine"] * 1000, '"No," I said']
    assert read("a.txt", "\n".join(lines)) == [[line] for line in lines]


@pytest.mark.parametrize("text", ["id,review\n1,good\n", "id\treview\n1\tgood\n"])
def test_a_table_in_a_txt_file_is_still_a_table(text):
    assert read("a.txt", text) == [["id", "review"], ["1", "good"]]


@pytest.mark.parametrize("size", [5, 6, 7, 2**20])
@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_backslash_escapes_are_read_inside_quotes_only(size, delimiter):
    rows = [
        ["id", "text"],
        ["1", r'"say \"hi\", \\"'],
        ["2", r"C:\new"],
        ["3", '"a\\"\nb"'],
        ["4", '""'],
    ]
    text = "".join(delimiter.join(row) + "\n" for row in rows)
    texts = [row[1] for row in read("a.csv", text, size=size)]
    assert texts == ["text", 'say "hi", \\', r"C:\new", 'a"\nb', ""]


def test_a_backslash_before_a_closing_quote_stays_in_standard_csv():
    assert read("a.csv", 'text,id\n"C:\\",1\n"b",2\n')[1:] == [["C:\\", "1"], ["b", "2"]]


def test_escapes_that_begin_late_are_named_and_the_output_is_standard(score):
    Path("in.csv").write_text("id,text\n" + "1,good\n" * 40_000 + '2,"a \\"bad\\" one"\n')
    assert "--backslash-escapes" in score("run", "in.csv", code=1).err
    score("run", "in.csv", "--backslash-escapes")
    *_, last = csv.reader(Path("in.scored.csv").read_text().splitlines())
    assert last[:2] == ["2", 'a "bad" one']


@pytest.mark.parametrize(
    "text",
    [
        '"id","text"\n"1",7,"a b"\n"2",8,"c"\n',
        '"id" "text"\n"1" 7 "a b"\n"2" 8 "c"\n',
        "id\ttext\n1\t7\ta b\n2\t8\tc\n",
    ],
)
def test_a_header_without_a_cell_for_row_names(text):
    assert read("a.csv", text) == [["column1", "id", "text"], ["1", "7", "a b"], ["2", "8", "c"]]


@pytest.mark.parametrize("rows", ["1,good, fun\n2,bad, dull\n", '"1","good",\n"2","bad",\n'])
def test_a_stray_delimiter_in_every_row_shifts_no_column(rows):
    with pytest.raises(ScoreError, match="has 3 cell"):
        read("a.csv", '"id","text"\n' + rows)


def test_headings_for_groups_of_columns_are_not_the_header():
    assert read("a.csv", "Review,,Rating\nid,text,stars\n1,a,5\n")[0] == ["id", "text", "stars"]


def test_quotes_that_chain_every_line_to_the_next_leave_each_line_by_itself():
    bad_rows = {}
    text = "id,text\n" + 'x","y\n' * 20_000 + "1,fine\n"
    assert read("a.csv", text, bad_rows=bad_rows, delimiter=",")[1:] == [["1", "fine"]]
    assert bad_rows == dict.fromkeys(range(2, 20_002), b'x","y')
