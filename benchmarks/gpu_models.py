"""Full-size models and rows for the GPU benchmark, made with no data set and no download.

Speed depends on a model's size and not on what it knows, so these train briefly or not at all.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from timing import SCORE, output_of

VOCABULARY = 30_000
VECTOR_WIDTH = 192
SYLLABLES = [first + second for first in "bdfgklmnprstvz" for second in "aeiou"]


class Family(NamedTuple):
    recipe: str  # with any settings; empty for the imported transformer
    words: tuple[int, ...]  # in each column, on average
    rows: int
    batches: tuple[int, ...] = ()  # from which the tuned PyTorch script gets its best


# Stemming and sentence splitting are left out: they run on the CPU, and need NLTK.
FAMILIES = {
    "linear": Family("default", (230,), 500_000),
    "linear-pair": Family("pair", (12, 300), 100_000),
    "multihot": Family("sarcasm-mlp stem=false", (12,), 2_000_000),
    "cnn": Family("cnn", (12,), 2_000_000),
    "rnn": Family("reviews-rnn", (12,), 2_000_000, (4096, 16_384)),
    "lstm": Family("imdb-lstm", (230,), 500_000, (512, 2048)),
    "attention": Family("imdb-attention", (230,), 100_000, (32, 128)),
    "bilstm-pair": Family("fnc-bilstm sentences=0", (12, 300), 100_000, (256, 1024)),
    "transformer-short": Family("", (14,), 500_000, (512, 2048)),
    "transformer-long": Family("", (230,), 40_000, (64, 256)),
}


def words() -> list[str]:
    count = len(SYLLABLES)
    return [
        "".join(SYLLABLES[k // count**at % count] for at in range(3)) for k in range(VOCABULARY)
    ]


def write_rows(path: Path, means: tuple[int, ...], rows: int, seed: int) -> None:
    """Words follow Zipf's law. The label says whether a row starts with a common one."""
    random, known, table = np.random.default_rng(seed), pa.array(words()), {}
    for name, mean in zip(("text", "second"), means, strict=False):
        offsets = np.append(0, np.ceil(random.gamma(3, mean / 3, rows)).astype(int).cumsum())
        ranks = (VOCABULARY ** random.random(offsets[-1])).astype(np.int32) - 1
        table[name] = pc.binary_join(pa.ListArray.from_arrays(offsets, known.take(ranks)), " ")
        table.setdefault("label", ranks[offsets[:-1]] < VOCABULARY**0.5)
    pq.write_table(pa.table(table), path, row_group_size=100_000)


def source_of(name: str, work: Path) -> Path:
    """Return the family's checkpoint, or its Hugging Face folder."""
    family, path = FAMILIES[name], work / f"{name}.pt"
    if not family.recipe:
        return _transformer(work / "transformer")
    if not path.exists():
        write_rows(work / "training.parquet", family.words, 2000, 1)
        recipe, *settings = family.recipe.split()
        options = [f"--set={s}" for s in (*settings, "epochs=1", "refit=false")]
        options += [f"--text={column}" for column in ("text", "second")[: len(family.words)]]
        if recipe == "cnn":
            options.append(f"--vectors={_random_vectors(work / 'vectors.txt')}")
        command = ["train", work / "training.parquet", "--label=label", f"--recipe={recipe}"]
        output_of([*SCORE, *command, *options, "-o", path.with_suffix(".onnx")])
    return path


def model_of(name: str, precision: str, work: Path) -> Path:
    source = source_of(name, work)
    path = work / f"{source.stem}{'' if precision == 'fp32' else '-fp16'}.onnx"
    if not path.exists():
        # An untrained model's labels are toss-ups, so a lower precision need not agree with them.
        lowered = [] if precision == "fp32" else [f"--precision={precision}", "--min-agreement=0"]
        output_of([*SCORE, "export", source, *lowered, "-o", path])
    return path


def _random_vectors(path: Path) -> Path:
    vectors = np.random.default_rng(0).integers(-9, 10, (VOCABULARY, VECTOR_WIDTH)).astype(str)
    lines = (" ".join([word, *vector]) for word, vector in zip(words(), vectors, strict=True))
    path.write_text("\n".join(lines))
    return path


def _transformer(folder: Path) -> Path:
    """DistilBERT's shape, with random weights."""
    if not folder.exists():
        import transformers

        entries = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words()]
        vocabulary = {entry: at for at, entry in enumerate(entries)}
        transformers.set_seed(0)
        config = transformers.DistilBertConfig(vocab_size=len(entries), initializer_range=0.05)
        transformers.DistilBertForSequenceClassification(config).save_pretrained(folder)
        transformers.BertTokenizer(vocab=vocabulary, model_max_length=512).save_pretrained(folder)
    return folder
