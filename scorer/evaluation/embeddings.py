"""A neural model's word vectors, read from its graph."""

import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from scorer.compute.arrays import Array, from_strings
from scorer.errors import ScoreError
from scorer.model.file import ModelFile, stored_weights
from scorer.model.loaded import ModelSource, open_one
from scorer.storage.publish import published
from scorer.tables.columns import find_column


@dataclass(frozen=True)
class Embeddings:
    """The word vectors of one text column. An ensemble gives those of its first member."""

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
        norms = np.linalg.norm(self.vectors, axis=1, keepdims=True)
        unit_vectors = self.vectors / norms.clip(1e-12)
        cosines = unit_vectors @ unit_vectors[position]
        order = np.argsort(-cosines)
        nearest = order[order != position][:count]
        return [(self.words[index], float(cosines[index])) for index in nearest]

    def write(self, folder: Path) -> None:
        """Write the Embedding Projector's two files. It wants no header over a single column."""
        guarded_by = [self.file.name]  # The words come from the model's training texts.
        with published(folder / "vecs.tsv", guarded_by) as file:
            np.savetxt(file, self.vectors, "%.6g", "\t")
        with published(folder / "meta.tsv", guarded_by) as file:
            file.write("".join(f"{word}\n" for word in self.words).encode())


def read_embeddings(model: ModelSource, text: str | None = None) -> Embeddings:
    """Read a model file's word vectors. `text` names one of a pair model's two columns."""
    file = open_one(model).file
    manifest = file.manifest
    if not manifest.embeddings:
        raise ScoreError(
            f"{file.name} is a {manifest.recipe['model']} model, whose file has no word vectors "
            "to show; train a sequence model, or see its words at work with "
            "`score predict --explain`."
        )
    name = find_column(manifest.columns, text or manifest.columns[0], "--text", file.name)
    stream = manifest.columns.index(name)
    encoder = manifest.tokenizer.streams[stream].encoder
    stored_type = "<f2" if manifest.precision == "fp16" else "<f4"
    stored = np.frombuffer(stored_weights(file, manifest.embeddings[stream]), stored_type)
    table = stored.astype(np.float32).reshape(encoder.size, -1)
    words = [unicodedata.normalize("NFC", word) for word in encoder.words]
    # Row 0 of the table is the padding, and the words come next.
    return Embeddings(file, stream, words, table[1 : len(words) + 1])
