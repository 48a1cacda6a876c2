"""Time one row at a time through the Python API, beside scikit-learn, fastText and PyTorch."""

import pickle
import time
from argparse import Namespace
from collections.abc import Callable
from itertools import islice

import numpy as np
from inputs import recombined, source_texts
from models import trained
from peers import CLEAN
from speed import model, trainers
from timing import arguments, header, output_of, row

import scorer

RECURRENT = ("reviews-rnn", "imdb-lstm", "imdb-attention", "fnc-bilstm")


def medians(ways: dict[str, Callable], rows: list) -> dict[str, float]:
    """Return microseconds. The ways take turns on runs of 100 rows, of which the first warms up."""
    times: dict[str, list[float]] = {name: [] for name in ways}
    for start in range(0, len(rows), 100):
        for name, way in ways.items():
            for text in rows[start : start + 100]:
                started = time.perf_counter()
                way(text)
                times[name].append(time.perf_counter() - started)
    return {name: 1e6 * float(np.median(found[100:])) for name, found in times.items()}


def default(args: Namespace) -> None:
    import fasttext

    for name, command in trainers(args).items():
        if not model(args, name).exists():
            output_of(command)
    ours, tfidf = (
        scorer.load(model(args, "score"), "cpu"),
        pickle.loads(model(args, "TF-IDF").read_bytes()),
    )
    bags = fasttext.load_model(str(model(args, "fastText"))).f
    ways = {
        "score": lambda text: ours.score([text]),
        "scikit-learn": lambda text: tfidf.predict([text]),
        "fastText": lambda text: bags.predict(
            text.encode().translate(CLEAN) + b"\n", 1, 0.0, "strict"
        ),
    }
    header("One headline", "p50, microseconds")
    for name, median in medians(ways, source_texts("headlines", args.data)).items():
        row(name, f"{median:.1f}")


def recurrent(args: Namespace) -> None:
    import torch
    from torch_peer import Peer

    torch.set_num_threads(1)  # faster than two, on one row
    headlines, reviews = (
        list(islice(recombined(source_texts(kind, args.data)), 600))
        for kind in ("headlines", "reviews")
    )
    header("One row: p50, microseconds", "Row", "score", "PyTorch", "Share")
    for name in RECURRENT:
        path = trained(name, args)
        ours, peer = scorer.load(path, "cpu"), Peer(path.with_suffix(".pt"), 1)
        kinds = {"headline": headlines, "review": reviews}
        if peer.pairs:
            kinds = {"headline and review": list(zip(headlines, reviews, strict=True))}
        ways = {
            "score": lambda text, ours=ours: ours.score([text]),
            "PyTorch": lambda text, peer=peer: peer.predict(
                [[t] for t in text] if peer.pairs else [[text]]
            ),
        }
        for kind, rows in kinds.items():
            found, theirs = medians(ways, rows).values()
            row(name, kind, f"{found:,.0f}", f"{theirs:,.0f}", f"{found / theirs:.2f}")


def main() -> None:
    parts = {part.__name__: part for part in (default, recurrent)}
    args = arguments(__doc__, list(parts))
    for name in args.only:
        parts[name](args)


if __name__ == "__main__":
    main()
