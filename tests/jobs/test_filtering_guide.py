"""The commands of docs/filtering.md, on a small crawl and with small models of the same labels."""

import json
import re
import shlex
from pathlib import Path

import fasttext
import pyarrow as pa


def train_fasttext(rows, labels):
    lines = [f"__label__{labels[row['label']]} {row['text']}\n" for row in rows]
    Path("rows.txt").write_text("".join(lines), encoding="utf-8")
    # On fewer than 11 threads, fastText leaves part of its matrix uninitialized.
    return fasttext.train_supervised("rows.txt", dim=4, lr=0.5, epoch=20, thread=12, verbose=0)


def pattern_of(shown):
    """Match the shown output with any numbers, and with any lines in place of `...`."""
    parts = [re.escape(re.sub(r"\d[\d,.]*\d|\d", "0", part)) for part in shown.split("...\n")]
    return "(.*\n)*".join(part.replace("0", r"\d[\d,.e-]*") for part in parts)


def test_the_guide_s_commands_print_what_it_shows_and_keep_each_document_once(score, data):
    rows = data.invent(400).to_pylist()
    train_fasttext(rows, {"good": "en", "bad": "de"}).save_model("lid.176.ftz")
    train_fasttext(rows, {"good": "pos", "bad": "neg"}).save_model("quality.bin")
    Path("crawl").mkdir()
    for shard in range(4):
        with pa.output_stream(f"crawl/{shard:05}.jsonl.zst") as file:
            file.write("".join(f"{json.dumps(row)}\n" for row in rows[shard::4]).encode())

    page = (data.root / "docs" / "filtering.md").read_text(encoding="utf-8")
    steps = re.findall(r"^(\$ )?score (.*)\n((?:(?!score |\$ |```).*\n)*)", page, re.MULTILINE)
    assert len(steps) == 6
    for is_shown, command, shown in steps:
        printed = score(*shlex.split(command)).out
        assert not is_shown or re.fullmatch(pattern_of(shown), printed), printed

    ids = []
    for folder in (Path("kept"), Path("rejected")):
        assert (folder / "_SUCCESS").exists()
        for path in folder.glob("*.zst"):
            ids += [json.loads(line)["id"] for line in pa.input_stream(path).read().splitlines()]
    assert sorted(ids) == list(range(400))
