"""`score embeddings`, the shell over `scorer.read_embeddings`."""

from pathlib import Path

import click

from scorer.cli.command import Command
from scorer.cli.options import file_argument, file_option, option
from scorer.cli.terminal import aligned, show
from scorer.errors import UsageError

NEIGHBOURS = 10
EXAMPLES = """
    score embeddings deep.onnx -o projector/
    score embeddings deep.onnx --word awful
"""


@click.command("embeddings", cls=Command, examples=EXAMPLES)
@file_argument("model")
@file_option(
    "-o",
    "--output",
    metavar="FOLDER",
    help="Where vecs.tsv and meta.tsv go (default: here, unless --word is given).",
)
@option("--word", metavar="WORD", help="Print this word's vector and its nearest neighbours.")
@option("--text", metavar="COLUMN", help="Which column of a pair model (default: the first).")
def command(
    model: str, output: str | None = None, word: str | None = None, text: str | None = None
) -> None:
    """Write a model's word vectors for the Embedding Projector, or look one up."""
    from scorer.evaluation.embeddings import read_embeddings

    if output == "-":
        raise UsageError("Two files cannot go to standard output; give -o a folder.")
    embeddings = read_embeddings(model, text)
    if word is not None:
        position = embeddings.position(word)
        numbers = " ".join(f"{value:.6g}" for value in embeddings.vectors[position])
        show(f"{embeddings.words[position]} {numbers}\n")
        show(aligned([("neighbour", "cosine"), *embeddings.neighbours(position, NEIGHBOURS)]))
    if output is not None or word is None:
        folder = Path(output or ".")
        embeddings.write(folder)
        rows, width = embeddings.vectors.shape
        show(f"Wrote {rows:,} words of {width} numbers to {folder / 'vecs.tsv'} and meta.tsv.")
