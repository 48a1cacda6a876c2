"""Large files of distinct rows, recombined from test texts that no model here has trained on."""

import json
import random
from collections.abc import Callable, Iterator
from itertools import cycle, islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

GROUP_ROWS = {
    "reviews": 100_000,
    "headlines": 1_000_000,
    "news": 100_000,
    "queries": 1_000_000,
    "sentences": 250_000,
}
# The data set on which the model for each kind of row is trained.
TRAINED_ON = {"reviews": "imdb", "headlines": "imdb", "news": "reuters", "queries": "clinc150"}


def labelled(name: str, split: str, data: Path, work: Path) -> Path:
    """Return a split as a Parquet file of `text` and `label`, which every peer can read."""
    if name == "imdb":
        return data / "imdb" / f"{split}.parquet"
    path = work / f"{name}-{split}.parquet"
    if not path.exists():
        _frame(name, split, data)[["text", "label"]].to_parquet(path, index=False)
    return path


def _frame(name: str, split: str, data: Path) -> pd.DataFrame:
    if name != "reuters":
        return pd.read_csv(data / name / f"{split}.csv")
    frame = pd.read_parquet(data / name / f"{split}.parquet").fillna({"subject": "", "body": ""})
    return frame.assign(text=frame.subject + " " + frame.body)


def source_texts(kind: str, data: Path) -> list[str]:
    if kind == "reviews":
        return pq.read_table(data / "imdb" / "test.parquet")["text"].to_pylist()
    if kind in ("news", "queries"):
        return _frame(TRAINED_ON[kind], "test", data).text.tolist()
    lines = (data / "sarcasm" / "test.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line)["headline"] for line in lines]


def halves(text: str) -> tuple[str, str]:
    cut = max(text.rfind(" ", 0, len(text) // 2), 0)
    return text[:cut], text[cut:]


def halves_in_any_script(text: str) -> tuple[str, str]:
    """Cut between characters if the text has no space to cut at, as in Chinese."""
    head, tail = halves(text)
    return (head, tail) if head else (text[: len(text) // 2], text[len(text) // 2 :])


def recombined(texts: list[str], seed: int = 0, cut: Callable = halves) -> Iterator[str]:
    """Join the first half of one text to the second half of another, never twice alike."""
    chance, seen = random.Random(seed), set()
    heads, tails = zip(*map(cut, texts), strict=True)
    while True:
        text = chance.choice(heads) + chance.choice(tails)
        if hash(text) not in seen:
            seen.add(hash(text))
            yield text


def recombined_sentences(data: Path) -> Iterator[str]:
    """Take the languages in turn, so that both halves of a sentence are in one language."""
    frame = pd.read_parquet(data / "languages" / "test.parquet")
    languages = [
        recombined(rows.text.tolist(), cut=halves_in_any_script)
        for _, rows in frame.groupby("label")
    ]
    return map(next, cycle(languages))


def made(kind: str, rows: int, data: Path, work: Path) -> Path:
    """Return a Snappy Parquet file of `id` and `text`, making it if it is not there yet.

    The kind `headline-pairs` has a `second` text too.
    """
    path, names = work / f"{kind}-{rows}.parquet", ["text"]
    if kind == "headline-pairs":
        kind, names = "headlines", ["text", "second"]
    if not path.exists():
        is_multilingual = kind == "sentences"
        texts = (
            recombined_sentences(data) if is_multilingual else recombined(source_texts(kind, data))
        )
        schema = pa.schema({"id": pa.int64()} | dict.fromkeys(names, pa.string()))
        with pq.ParquetWriter(path.with_suffix(".part"), schema) as writer:
            for start in range(0, rows, GROUP_ROWS[kind]):
                ids = range(start, min(rows, start + GROUP_ROWS[kind]))
                columns = [list(islice(texts, len(ids))) for _ in names]
                writer.write_table(pa.table([ids, *columns], schema=schema))
        path.with_suffix(".part").rename(path)
    return path


def converted(source: Path, extension: str) -> Path:
    path = source.with_suffix(extension)
    if not path.exists() and extension == ".csv":
        pyarrow.csv.write_csv(pq.read_table(source), path)
    elif not path.exists():
        pd.read_parquet(source).to_json(path, orient="records", lines=True, force_ascii=False)
    return path


def repeated(source: Path, times: int) -> Path:
    """Return a file with the same row groups several times over, to measure memory on."""
    path = source.with_name(f"{source.stem}-x{times}.parquet")
    if not path.exists():
        file = pq.ParquetFile(source)
        with pq.ParquetWriter(path.with_suffix(".part"), file.schema_arrow) as writer:
            for group in list(range(file.num_row_groups)) * times:
                writer.write_table(file.read_row_group(group))
        path.with_suffix(".part").rename(path)
    return path
