import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from scorer.errors import ScoreError
from scorer.tables.compression import COMPRESSORS, zstd
from scorer.tables.extensions import COMPRESSIONS
from scorer.tables.formats import open_reader
from scorer.tables.reader import ReadOptions

ROWS = [{"text": f"fine {number}"} for number in range(30)]
CONTENTS = {
    "csv": "id,text\n" + "".join(f"1,{row['text']}\n" for row in ROWS),
    "jsonl": "".join(json.dumps(row) + "\n" for row in ROWS),
    "json": json.dumps(ROWS, indent=0),
    "txt": "".join(f"__label__a {row['text']}\n" for row in ROWS),
}


def texts(name):
    with open_reader(name, ReadOptions(), ["text"]) as reader:
        return reader.read(reader.text_schema(["text"]))["text"].cast("string").to_pylist()


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zst"])
@pytest.mark.parametrize("kind", CONTENTS)
def test_damage_in_any_stream_fails_the_file(kind, suffix):
    lines = CONTENTS[kind].encode().splitlines(keepends=True)
    compress = COMPRESSORS[COMPRESSIONS[suffix]]
    streams = [compress(b"".join(part)) for part in (lines[:10], lines[10:20], lines[20:])]
    whole, path = b"".join(streams), Path(f"in.{kind}{suffix}")
    path.write_bytes(whole)
    assert texts(path) == [row["text"] for row in ROWS]
    start = 0
    for stream in streams:
        middle = start + len(stream) // 2
        for at in (start, middle):
            path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :])
            with pytest.raises(ScoreError, match="cannot be read"):
                texts(path)
        for at in (start + 1, middle, start + len(stream) - 1):
            path.write_bytes(whole[:at])
            with pytest.raises(ScoreError, match="cannot be read"):
                texts(path)
        start += len(stream)


def test_a_long_zstandard_window_is_read():
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 30})
    frame = compressor.compress(CONTENTS["csv"].encode()) + compressor.flush()
    Path("in.csv.zst").write_bytes(frame)
    assert len(texts("in.csv.zst")) == len(ROWS)


@pytest.mark.parametrize("suffix", [".xz", ".zstd"])
def test_a_folder_keeps_its_compression(score, suffix):
    Path("in").mkdir()
    content = COMPRESSORS[COMPRESSIONS[suffix]](CONTENTS["jsonl"].encode())
    Path(f"in/a.jsonl{suffix}").write_bytes(content)
    score("run", "in", "-o", "out", "-m", "sentiment")
    score("run", f"out/a.jsonl{suffix}", "-o", "again.parquet", "--prefix", "again_")
    assert pq.read_table("again.parquet", columns=["text"]).to_pylist() == ROWS
