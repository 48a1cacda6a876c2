"""Score with PyTorch and a checkpoint's weights: torch_peer.py MODEL.pt IN OUT BATCH [BODIES]

BATCH 0 is the usual script: it tokenizes every row in Python, pads to the full length, and takes
128 rows at a time. Any other is the tuned one: a process for each core, stems and repeated texts
cached, rows sorted by length, and BATCH rows at a time.
"""

import functools
import multiprocessing
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import torch
from scorer.train import additive, blocks
from scorer.train.checkpoint import load_checkpoint

from scorer.manifest import Stream
from scorer.text.urls import URL

TOKEN = re.compile(r"[^\W_]+(?:'[^\W_]+)*|\S")
CHUNK_ROWS = 20_000

MANIFEST, CLASSIFIER = load_checkpoint(Path(sys.argv[1]))
BATCH = int(sys.argv[4])
blocks.additive_scores = lambda queries, keys, mix, _: additive.plain_scores(queries, keys, mix)


def tokenizer(stream: Stream) -> Callable[[str], list[int]]:
    encoder, limit = stream.encoder, stream.max_length
    rules, ids = encoder.rules, {word: at for at, word in enumerate(encoder.words, 1)}
    unknown = encoder.size - 1 if rules.keep_unknown else 0
    ids |= dict.fromkeys(rules.dropped, 0)
    deleted = re.compile(f"[{re.escape(rules.deleted)}]") if rules.deleted else None
    stem = (functools.cache(rules.word) if BATCH else rules.word) if rules.stem else None
    if rules.windows:
        from nltk.tokenize.punkt import PunktSentenceTokenizer

        punkt = PunktSentenceTokenizer(rules.windows.parameters)

    def words(text: str) -> list[int]:
        text = re.sub(URL, " ", text) if rules.remove_urls else text
        text = text.lower().replace("\u2019", "'")
        tokens = TOKEN.findall(deleted.sub("", text) if deleted else text)
        return list(
            filter(None, [ids.get(t, unknown) for t in (map(stem, tokens) if stem else tokens)])
        )

    def encode(text: str) -> list[int]:
        if windows := rules.windows:
            spans = zip(range(windows.count), punkt.span_tokenize(text), strict=False)
            found = [at for _, span in spans for at in words(text[slice(*span)])[: windows.length]]
        else:
            found = words(text)
        found = list(dict.fromkeys(found)) if rules.distinct else found
        return (found[-limit:] if rules.keep_end else found[:limit]) or [0]

    return functools.cache(encode) if BATCH and len(MANIFEST.columns) == 2 else encode


TOKENIZERS = [tokenizer(stream) for stream in MANIFEST.tokenizer.streams]


def padded(rows: list[list[int]], width: int) -> list[torch.Tensor]:
    lengths = list(map(len, rows))
    ids = np.zeros((len(rows), max(lengths) if BATCH else width), np.int64)
    for at, row in enumerate(rows):
        ids[at, : len(row)] = row
    return [torch.from_numpy(ids), torch.tensor(lengths)]


@torch.inference_mode()
def predict(columns: list[list[str]]) -> np.ndarray:
    encoded = [list(map(encode, texts)) for encode, texts in zip(TOKENIZERS, columns, strict=True)]
    order = np.argsort(list(map(len, encoded[-1]))) if BATCH else np.arange(len(columns[0]))
    if overlap := MANIFEST.tokenizer.overlap:  # score's own compiled code: Python would be slower
        coded = [pa.array(column).dictionary_encode() for column in columns]
        features = overlap.features(
            [c.dictionary for c in coded], [np.array(c.indices) for c in coded]
        )
    network, found = (
        CLASSIFIER.networks[0].eval(),
        np.empty((len(order), len(MANIFEST.labels)), "f"),
    )
    for start in range(0, len(order), BATCH or 128):
        rows, inputs = order[start : start + (BATCH or 128)], []
        for stream, texts in zip(MANIFEST.tokenizer.streams, encoded, strict=True):
            inputs += padded([texts[row] for row in rows], stream.max_length)
            inputs += [torch.arange(len(rows))] if len(columns) == 2 else []
        inputs += [torch.from_numpy(features[rows])] if overlap else []
        found[rows] = (network(*inputs) * CLASSIFIER.sharpness).softmax(1).numpy()
    return found


def read(path: str) -> pa.Table:
    if path.endswith(".parquet"):
        return pq.read_table(path)
    return pyarrow.csv.read_csv(
        path, parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True)
    )


def main() -> None:
    table = read(sys.argv[2])
    names = MANIFEST.columns if len(MANIFEST.columns) == 2 else ["text"]
    columns = [table[name].to_pylist() for name in names if name in table.column_names]
    if len(sys.argv) > 5:
        bodies = dict(zip(*read(sys.argv[5]).to_pydict().values(), strict=True))
        columns.append([bodies[key] for key in table["Body ID"].to_pylist()])
    if BATCH:
        cores = len(os.sched_getaffinity(0))
        size = min(CHUNK_ROWS, -(-len(table) // cores))
        chunks = [[c[at : at + size] for c in columns] for at in range(0, len(table), size)]
        torch.set_num_threads(1)
        with multiprocessing.get_context("fork").Pool(cores) as pool:
            found = np.concatenate(pool.map(predict, chunks, 1))
    else:
        found = predict(columns)
    table = table.append_column("prediction", MANIFEST.labels.array.take(found.argmax(1)))
    pq.write_table(table.append_column("confidence", pa.array(found.max(1))), sys.argv[3])


if __name__ == "__main__":
    main()
