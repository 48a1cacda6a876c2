"""Write a model's word vectors for the Embedding Projector, or look one up."""

import argparse
from pathlib import Path

from scorer.cli.layout import aligned

NEIGHBOURS = 10


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FOLDER",
        help="where vecs.tsv and meta.tsv go (default: here, unless --word is given)",
    )
    parser.add_argument("--word", help="print this word's vector and its nearest neighbours")
    parser.add_argument("--text", metavar="COLUMN", help="of a pair model (default: the first)")


def execute(arguments: argparse.Namespace) -> None:
    from scorer.evaluation.embeddings import read_embeddings
    from scorer.model.file import open_model

    embeddings = read_embeddings(open_model(arguments.model), arguments.text)
    if arguments.word is not None:
        at = embeddings.position(arguments.word)
        print(
            embeddings.words[at], *(f"{value:.6g}" for value in embeddings.vectors[at]), end="\n\n"
        )
        print(aligned([("neighbour", "cosine"), *embeddings.neighbours(at, NEIGHBOURS)]))
    if arguments.output or arguments.word is None:
        folder = arguments.output or Path()
        embeddings.write(folder)
        rows, width = embeddings.vectors.shape
        print(f"Wrote {rows:,} words of {width} numbers to {folder / 'vecs.tsv'} and meta.tsv.")
