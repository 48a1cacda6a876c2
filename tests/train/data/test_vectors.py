import gzip
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from scorer.errors import ScoreError
from scorer.train.data.vectors import embedding_table, read_vectors
from scorer.train.data.vocabulary import build_words
from scorer.train.recipes.recipe import make_recipe

ROWS = {"Film": [9, 9], ". . .": [8, 8], "film": [1, 2], "Café": [3, 4], "running": [5, 10]}
TEXT = "".join(f"{word} {a} {b} \n" for word, (a, b) in ROWS.items()).encode()


def binary(end):
    return b"5 2\n" + b"".join(
        w.encode() + b" " + np.float32(v).tobytes() + end for w, v in ROWS.items() if " " not in w
    )


def table_for(names, **settings):
    recipe = make_recipe({"model": "sequence", "min_count": 1, **settings})
    encoder = build_words(pa.array(["film café running . absent"]), recipe, 0)
    table, found = embedding_table(read_vectors(names, [encoder]), encoder, 0)
    return dict(zip(encoder.words, table[1:].tolist(), strict=False)), found


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("glove.txt", TEXT),
        ("glove.txt.gz", gzip.compress(TEXT)),
        ("fast.vec", b"999 2\r\n" + TEXT.replace(b"\n", b"\r\n")),
        ("lines.bin", binary(b"\n")),
        ("packed.bin", binary(b"")),
        ("glove.zip:b.txt", TEXT),
    ],
)
def test_every_format_gives_the_same_vectors(name, content):
    if ".zip" in name:
        with zipfile.ZipFile("glove.zip", "w") as archive:
            archive.writestr("a.txt", "film 0 0\n")
            archive.writestr("b.txt", content)
        with pytest.raises(ScoreError, match=r"glove\.zip:MEMBER"):
            table_for(["glove.zip"])
    else:
        Path(name).write_bytes(content)
    vectors, found = table_for([name])
    assert (vectors["film"], vectors["cafe\u0301"], found) == ([1, 2], [3, 4], 3)
    assert table_for([name], stem=True)[0]["run"] == [5, 10]


def test_several_files_are_averaged_and_a_missing_word_is_drawn_like_the_others():
    Path("a.txt").write_text("film 99 101\nrunning 101 99\n")
    Path("b.txt").write_text("film 101 99\n")
    vectors, _ = table_for(["a.txt", "b.txt"])
    assert (vectors["film"], vectors["running"]) == ([100, 100], [101, 99])
    assert vectors["absent"] != [100, 100]
    assert vectors["absent"] == pytest.approx([100, 100], abs=5)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"film 1 2\nrunning 1\n", "is not 2 numbers"),
        ("a.txt", b"just prose\n", "no numbers"),
        ("a.txt", b"other 1 2\n", "none of the training words"),
        ("a.txt", b"film 1 2 3\n", "different widths"),
        ("a.bin", binary(b"")[:-3], "middle of a row"),
        ("a.gz", gzip.compress(TEXT)[:-9], "cannot be read"),
    ],
)
def test_a_bad_file_gets_a_clear_error(name, content, message):
    Path("good.txt").write_bytes(TEXT)
    Path(name).write_bytes(content)
    with pytest.raises(ScoreError, match=message):
        table_for(["good.txt", name])


@pytest.mark.parametrize("tuned", ["true", "false"])
def test_vectors_are_frozen_or_tuned(score, data, tuned):
    Path("glove.txt").write_bytes(TEXT)
    pq.write_table(data.invent(60), "in.parquet")
    settings = [f"--set={s}" for s in ("model=sequence", "pooling=mean", f"tune_vectors={tuned}")]
    arguments = ["--text=text", "--label=label", "-o", "m.onnx", "--vectors=glove.txt", *settings]
    assert "Vectors cover 3 of 31 words" in score("train", "in.parquet", *arguments).err
    assert score("embeddings", "m.onnx", "--word=film").out.startswith("film 1 2\n") == (
        tuned == "false"
    )
