import csv
import gzip
import io
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scorer.tables import records
from scorer.tables.formats import open_reader
from scorer.tables.reader import ReadOptions

ROWS = [
    ["id", "text", "note"],
    ["007", 'A "great" film, truly; yes|no', "NA"],
    ["12345678901234567890", "Awful.\nJust awful, café", "=1+1"],
    ["3", "NA", "null"],
]


def written(rows=ROWS, **options):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n"} | options).writerows(rows)
    return out.getvalue()


def values(path):
    return [list(row.values()) for row in pq.read_table(path).to_pylist()]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        *((written(delimiter=d), []) for d in ";\t|"),
        *((written(lineterminator=end, quoting=csv.QUOTE_ALL), []) for end in ("\r\n", "\r")),
        ("\ufeff" + written(), []),
        (written().rstrip(), []),
        ("Reviews, January\n\n" + written(), []),
        ("Reviews,,\n,,\n" + written(), []),
        ("Text,,\n" + written(), []),
        ("Text\n" + written(), []),
        (written([["Row\nid", "Review\nText", "note"], *ROWS[1:]]), ["--text", "review text"]),
        ("sep=;\n" + written(delimiter=";"), []),
        ("\n" + written().replace("NA\n", "NA\n\n  \n", 1) + "\n\n", []),
        (written().replace("text", " TEXT ", 1), []),
        (written(ROWS[1:]), ["--no-header", "--text", "column2"]),
        (written().encode("cp1252"), ["--encoding", "cp1252"]),
        (written().encode("utf-16"), ["--encoding", "utf-16"]),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(score, sentiment, content, options):
    Path("in.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    score("run", "in.csv", "-o", "out.parquet", *options)
    results = sentiment.score([row[1] for row in ROWS[1:]]).to_pylist()
    assert values("out.parquet") == [
        [*a, *b.values()] for a, b in zip(ROWS[1:], results, strict=True)
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (written().encode("cp1252"), "--encoding"),
        (written().encode("utf-16"), "--encoding"),
        (b"", "is empty"),
        (b"A fine film.,1\nDull.,0\n", "--no-header"),
        (b"great movie\nawful film\n", "--no-header"),
        ("这家酒店很好，我很喜欢。\n太差了\n".encode(), "--no-header"),
        (b"id,text\n1,a,\n2,b,\n", "line 2: the row has 3"),
        (b"id,text\n1,fine\n2,well, fine\n", "line 3: the row has 3 cell(s), not 2"),
        (b'id,text\n1,"two\nlines"\n2\n', "line 4: the row has 1 cell(s)"),
        (b'id,text\n1,"never closed\n2,fine\n', "line 2: the row has a quote"),
        (b'id,text\n1,"never closed\n2,"fine"\n3,x\n', "line 2: the row has a quote"),
        (b"TEXT,Text \na,b\n", "could mean"),
        (b"text,text\na,b\n", "choose from 'text_1', 'text_2'"),
        (b"id,a,b\n1,x,y\n", "choose from 'a', 'b' with --text"),
        (b"text,Prediction\nfine,1\n", "--prefix"),
        (b"id,text\n1,\n2, \n", "has any text"),
        (b"text\tid\n" + b"a\t1\n" * 1500 + b'"a\t1\n\nb"\t2\n', "--no-quotes"),
    ],
)
def test_an_ambiguous_file_gets_a_message_and_no_output(score, content, message):
    Path("in.csv").write_bytes(content)
    assert message in score("run", "in.csv", code=1).err
    assert [path.name for path in Path().glob("*") if path.is_file()] == ["in.csv"]


def test_csv_to_csv_keeps_each_row_as_it_was_written(score):
    lines = ["\ufeffid;Text;", '"007";great  film;1,50', ' 8;"a ""bad""\r\nfilm";', ";;"]
    Path("in.csv").write_bytes("\r\n".join(lines).encode())
    score("run", "in.csv")
    out = Path("in.scored.csv").read_bytes().decode()
    assert out.startswith(f"{lines[0]};prediction;confidence\r\n{lines[1]};pos;0.")
    assert f"\r\n{lines[2]};neg;0." in out
    assert out.endswith("\r\n;;;;\r\n")


def test_stray_quotes_in_a_tab_file_merge_no_rows(score):
    texts = ['"A start with no end', "plain", 'an end"', '"Quoted" then more']
    Path("in.txt").write_text("".join(f"{text}\t1\n" for text in texts))
    score("run", "in.txt", "--no-header", "-o", "out.parquet")
    assert [row[0] for row in values("out.parquet")] == texts


def test_one_column_may_hold_commas_and_blank_rows(score):
    Path("in.csv").write_text('review\nGood, very good\n\n"Bad, ""very"" bad"\n')
    assert score("run", "in.csv", "--text", "review", "--json").json["unscored"]["blank"] == 1
    rows = list(csv.reader(Path("in.scored.csv").read_text().splitlines()))
    assert [row[:2] for row in rows[1:]] == [
        ["Good, very good", "pos"],
        ["", ""],
        ['Bad, "very" bad', "neg"],
    ]


def test_output_and_bad_rows_together_are_the_input(score):
    good, bad = ["1,fine", '4,"two\nlines"', "6,last"], ["2,one,too many", '3,"unclosed', "5"]
    Path("in.csv").write_text("\n".join(["id,text", good[0], *bad[:2], good[1], bad[2], good[2]]))
    for _ in range(2):  # the second run skips the file, and still has its bad rows
        summary = score(
            "run", "in.csv", "-o", "out.parquet", "--bad-rows", "bad.txt", "--json"
        ).json
        assert summary["bad_rows"] == 3
        assert [row[0] for row in values("out.parquet")] == ["1", "4", "6"]
        assert Path("bad.txt").read_text().splitlines() == bad
        Path("bad.txt").unlink()
    assert "line 3" in score("run", "in.csv", "-o", "out.parquet", code=1).err
    assert "--bad-rows" in score("run", "in.csv", "--bad-rows", "in.csv", code=2).err
    Path("mine.txt").write_text("notes")
    assert "--overwrite" in score("run", "in.csv", "--bad-rows", "mine.txt", code=1).err


def test_a_large_cell_comes_through_and_a_larger_one_is_refused(score):
    cell = "a great\nfilm " * 400_000
    Path("in.csv").write_text(
        written([["id", "text"], ["1", cell], ["2", "bad"]]).replace("text", "review")
    )
    assert score("run", "in.csv", "-o", "out.parquet", "--json").json["truncated"] == 1
    assert [row[1] for row in values("out.parquet")] == [cell, "bad"]
    Path("in.csv").write_text("id,text\n1," + "x" * (records.MAX_BYTES + 9) + "\n")
    assert "line 2: the row is over the limit of 64 MiB" in score("run", "in.csv", code=1).err


def test_a_truncated_archive_is_an_error(score, data):
    packed = gzip.compress(
        written([["text"], *zip(data.invent(9000)["text"].to_pylist())]).encode()
    )
    Path("in.csv.gz").write_bytes(packed[:-500])
    assert "cannot be read" in score("run", "in.csv.gz", code=1).err


@given(
    st.lists(st.lists(st.text('a,"\n\r é', min_size=1, max_size=6), min_size=2, max_size=2)),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(4, 30),
)
def test_rows_are_the_same_wherever_the_blocks_are_cut(rows, end, size):
    text = written([["a", "b"], *rows], lineterminator=end, quoting=csv.QUOTE_ALL)
    Path("in.csv").write_bytes(text.encode())
    with open_reader("in.csv", ReadOptions(), ["a"]) as reader:
        batches = [chunk().table.to_pylist() for chunk in reader.chunks(reader.schema, size)]
    assert [list(row.values()) for batch in batches for row in batch] == rows


def test_a_title_above_one_column(score):
    Path("in.csv").write_text("Customer export\n\ntext\ngood\nbad\n")
    assert "skipped a title" in score("run", "in.csv", "-o", "out.parquet").err
    assert [row[0] for row in values("out.parquet")] == ["good", "bad"]


@pytest.mark.parametrize(
    ("content", "texts"),
    [("\n \ngood\n\nbad\n", [None, " ", "good", None, "bad"]), (",\n\ngood,1\n", [None, "good"])],
)
def test_without_a_header_blank_rows_at_the_top_are_rows(score, content, texts):
    Path("in.csv").write_text(content)
    score("run", "in.csv", "--no-header", "--text", "column1", "-o", "out.parquet")
    assert [row[0] for row in values("out.parquet")] == texts


def test_a_header_past_a_limit_is_refused(score):
    Path("in.csv").write_text("word " * 3000 + "\nfine\n")
    assert "over the limit of 10,000 characters" in score("run", "in.csv", code=1).err
    Path("in.csv").write_text("a," * 200_000 + "text\n")
    assert "200,001 columns" in score("run", "in.csv", code=1).err
