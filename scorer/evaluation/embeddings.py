"""A neural model's word vectors, read from its graph."""

import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from scorer.compute.arrays import Array, from_strings
from scorer.errors import ScoreError
from scorer.model.file import ModelFile, stored_weights
from scorer.storage.publish import published
from scorer.tables.columns import find_column


@dataclass(frozen=True)
class Embeddings:
    """Those of one text column, and of an ensemble's first member."""

    file: ModelFile
    stream: int
    words: list[str]
    vectors: Array

    def position(self, word: str) -> int:
        """Find a word as the model would read it: folded, and stemmed if the model stems."""
        encoder = self.file.manifest.tokenizer.streams[self.stream].encoder
        encoded = encoder.encode(from_strings([word]), 2)
        if encoded.words[0] != 1 or not 0 < encoded.ids[0] <= len(self.words):
            raise ScoreError(f"{word!r} is not one word in the model's vocabulary; try another.")
        return int(encoded.ids[0]) - 1

    def neighbours(self, position: int, count: int) -> list[tuple[str, float]]:
        """Return the nearest words by cosine similarity."""
        units = self.vectors / np.linalg.norm(self.vectors, axis=1, keepdims=True).clip(1e-12)
        cosines = units @ units[position]
        nearest = (at for at in np.argsort(-cosines)[: count + 1] if at != position)
        return [(self.words[at], float(cosines[at])) for at in nearest][:count]

    def write(self, folder: Path) -> None:
        """Write the Embedding Projector's two files. With one column, its labels have no header."""
        with published(folder / "vecs.tsv") as file:
            np.savetxt(file, self.vectors, "%.6g", "\t")
        with published(folder / "meta.tsv") as file:
            file.write("".join(f"{word}\n" for word in self.words).encode())


def read_embeddings(file: ModelFile, column: str | None) -> Embeddings:
    manifest = file.manifest
    if not manifest.embeddings:
        raise ScoreError(
            f"{file.name} is a {manifest.recipe['model']} model, which has no word vectors; train "
            "a sequence model, or see its words at work with `score predict --explain`."
        )
    name = find_column(manifest.columns, column or manifest.columns[0], "--text", file.name)
    stream = manifest.columns.index(name)
    encoder = manifest.tokenizer.streams[stream].encoder
    kind = "<f2" if manifest.precision == "fp16" else "<f4"
    table = np.frombuffer(stored_weights(file, manifest.embeddings[stream]), kind).astype(
        np.float32
    )
    words = [unicodedata.normalize("NFC", word) for word in encoder.words]
    return Embeddings(file, stream, words, table.reshape(encoder.size, -1)[1 : len(words) + 1])
