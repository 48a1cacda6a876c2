"""Score with PyTorch and a checkpoint's weights.

Batch 0 is the usual script: it tokenizes every row in Python, pads to the full length, and takes
128 rows at a time. Any other is the tuned one: a process for each core, stems and repeated texts
cached, and rows sorted by length. On CUDA those processes make the batches, and one runs them.
"""

import argparse
import functools
import multiprocessing
import os
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import torch

from scorer.text.tokenizer import Stream
from scorer.text.urls import URL
from scorer.train.checkpoint import load_checkpoint
from scorer.train.networks import additive, blocks

TOKEN = re.compile(r"[^\W_]+(?:'[^\W_]+)*|\S")
CHUNK_ROWS = 20_000

Batches = list[tuple[np.ndarray, list[np.ndarray]]]  # rows, and the network's inputs for them

blocks.additive_scores = lambda queries, keys, mix, _: additive.plain_scores(queries, keys, mix)


def tokenizer(stream: Stream, tuned: bool, pairs: bool) -> Callable[[str], list[int]]:
    encoder, limit = stream.encoder, stream.max_length
    rules, ids = encoder.rules, {word: at for at, word in enumerate(encoder.words, 1)}
    unknown = encoder.size - 1 if rules.keep_unknown else 0
    ids |= dict.fromkeys(rules.dropped, 0)
    deleted = re.compile(f"[{re.escape(rules.deleted)}]") if rules.deleted else None
    stem = (functools.cache(rules.word) if tuned else rules.word) if rules.stem else None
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

    return functools.cache(encode) if tuned and pairs else encode


class Peer:
    def __init__(self, path: Path, batch: int) -> None:
        self.manifest, classifier = load_checkpoint(path)
        self.network, self.inverse_temperature = (
            classifier.networks[0].eval(),
            classifier.inverse_temperature,
        )
        self.batch, self.pairs = batch, len(self.manifest.columns) == 2
        self.streams = self.manifest.tokenizer.streams
        self.tokenizers = [tokenizer(stream, bool(batch), self.pairs) for stream in self.streams]

    def batches(self, columns: list[list[str]]) -> Batches:
        encoded = [list(map(f, texts)) for f, texts in zip(self.tokenizers, columns, strict=True)]
        order = (
            np.argsort(list(map(len, encoded[-1]))) if self.batch else np.arange(len(columns[0]))
        )
        if overlap := self.manifest.tokenizer.overlap:  # score's own code: Python would be slower
            coded = [pa.array(column).dictionary_encode() for column in columns]
            features = overlap.features([(c.dictionary, np.array(c.indices)) for c in coded])
        batches = []
        for start in range(0, len(order), self.batch or 128):
            rows, inputs = order[start : start + (self.batch or 128)], []
            for stream, texts in zip(self.streams, encoded, strict=True):
                inputs += self._padded([texts[row] for row in rows], stream.max_length)
                inputs += [np.arange(len(rows))] if self.pairs else []
            batches.append((rows, inputs + ([features[rows]] if overlap else [])))
        return batches

    def _padded(self, rows: list[list[int]], width: int) -> list[np.ndarray]:
        lengths = list(map(len, rows))
        ids = np.zeros((len(rows), max(lengths) if self.batch else width), np.int64)
        for at, row in enumerate(rows):
            ids[at, : len(row)] = row
        return [ids, np.array(lengths)]

    @torch.inference_mode()
    def run(self, batches: Batches) -> np.ndarray:
        device = self.network.device
        scores = torch.cat(
            [
                self.network(*(torch.from_numpy(a).to(device) for a in inputs))
                for _, inputs in batches
            ]
        )
        found = (scores.float() * self.inverse_temperature).softmax(1).cpu().numpy()
        return found[np.concatenate([rows for rows, _ in batches]).argsort()]

    def predict(self, columns: list[list[str]]) -> np.ndarray:
        return self.run(self.batches(columns))


def in_worker(method: str, columns: list[list[str]]) -> object:
    return getattr(PEER, method)(columns)


def tuned(columns: list[list[str]], device: str, half: bool) -> np.ndarray:
    rows, cores = len(columns[0]), len(os.sched_getaffinity(0))
    size = min(CHUNK_ROWS, -(-rows // cores))
    chunks = [[column[at : at + size] for column in columns] for at in range(0, rows, size)]
    torch.set_num_threads(1)
    with multiprocessing.get_context("fork").Pool(cores) as pool:
        if device == "cpu" and not half:
            return np.concatenate(pool.map(functools.partial(in_worker, "predict"), chunks, 1))
        made = pool.imap(functools.partial(in_worker, "batches"), chunks)
        PEER.network.to(device)
        torch.backends.cudnn.allow_tf32 = False  # as in score
        torch.backends.mkldnn.enabled = False  # it has no fp16 LSTM for the rehearsal on a CPU
        with torch.autocast(device, torch.float16, enabled=half):
            return np.concatenate([PEER.run(batches) for batches in made])


def read(path: str) -> pa.Table:
    if path.endswith(".parquet"):
        return pq.read_table(path)
    return pyarrow.csv.read_csv(
        path, parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True)
    )


def main(args: argparse.Namespace) -> None:
    table, manifest = read(args.source), PEER.manifest
    names = manifest.columns if PEER.pairs else ["text"]
    columns = [table[name].to_pylist() for name in names if name in table.column_names]
    if args.bodies:
        bodies = dict(zip(*read(args.bodies).to_pydict().values(), strict=True))
        columns.append([bodies[key] for key in table["Body ID"].to_pylist()])
    found = tuned(columns, args.device, args.half) if args.batch else PEER.predict(columns)
    table = table.append_column("prediction", manifest.labels.array.take(found.argmax(1)))
    pq.write_table(table.append_column("confidence", pa.array(found.max(1))), args.output)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, kind in (("checkpoint", Path), ("source", str), ("output", str), ("batch", int)):
        parser.add_argument(name, type=kind)
    parser.add_argument("bodies", nargs="?")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--half", action="store_true")
    ARGS = parser.parse_args()
    PEER = Peer(ARGS.checkpoint, ARGS.batch)
    main(ARGS)
