"""What users would run in place of score: python peers.py COMMAND PATH...

Scoring forks a process for each core after the model is loaded. Each takes an equal run of rows
and writes its own Parquet file with every column, so no time goes on merging or on syncing.
"""

import os
import pickle
import string
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

CORES = len(os.sched_getaffinity(0))
BATCH_ROWS = 8192
# The cheapest cleaning that keeps fastText's accuracy: one table lookup per byte.
CLEAN = bytes.maketrans(
    (string.ascii_uppercase + string.punctuation.replace("'", "") + "\n").encode(),
    string.ascii_lowercase.encode().ljust(26 + len(string.punctuation)),
)

Prepare = Callable[[pa.Array], Iterable[str]]
Predict = Callable[[pa.Array], dict[str, pa.Array]]


def cleaned(texts: pa.Array) -> list[str]:
    validity, offsets, data = texts.buffers()
    buffers = [validity, offsets, pa.py_buffer(data.to_pybytes().translate(CLEAN))]
    return pa.Array.from_buffers(texts.type, len(texts), buffers, offset=texts.offset).to_pylist()


def in_parallel(source: str, folder: str, predict: Predict) -> None:
    Path(folder).mkdir(exist_ok=True)
    children = []
    for worker in range(CORES):
        if child := os.fork():
            children.append(child)
            continue
        score_share(source, Path(folder, f"{worker}.parquet"), worker, predict)
        os._exit(0)
    sys.exit(any([os.waitpid(child, 0)[1] for child in children]))  # noqa: C419


def score_share(source: str, output: Path, worker: int, predict: Predict) -> None:
    file = pq.ParquetFile(source, pre_buffer=False, buffer_size=2**20)
    sizes = [file.metadata.row_group(g).num_rows for g in range(file.num_row_groups)]
    starts = np.cumsum([0, *sizes])
    first, last = (starts[-1] * part // CORES for part in (worker, worker + 1))
    groups = [g for g in range(len(sizes)) if starts[g] < last and starts[g + 1] > first]
    at, writer = starts[groups[0]], None
    for whole in file.iter_batches(BATCH_ROWS, groups, use_threads=False):
        batch, at = whole[max(0, first - at) : max(0, last - at)], at + len(whole)
        if len(batch):
            for name, column in predict(batch["text"]).items():
                batch = batch.append_column(name, column)
            writer = writer or pq.ParquetWriter(output, batch.schema, use_dictionary=["prediction"])
            writer.write_batch(batch)
        if at >= last:
            break
    writer.close()


def copy(source: str, folder: str) -> None:
    in_parallel(source, folder, lambda texts: {})


def train_fasttext(source: str, model: str) -> None:
    import fasttext

    table = pq.read_table(source)
    table = table.take(np.random.default_rng(0).permutation(len(table))).combine_chunks()
    rows = zip(table["label"].to_pylist(), cleaned(table["text"].chunk(0)), strict=True)
    lines = Path(model).with_suffix(".txt")
    lines.write_text("".join(f"__label__{label} {text}\n" for label, text in rows), "utf-8")
    # On fewer threads, fastText 0.9.3 can stop with "Encountered NaN".
    settings = {"dim": 10, "wordNgrams": 2, "lr": 0.5, "epoch": 25, "thread": max(CORES, 12)}
    fasttext.train_supervised(str(lines), verbose=0, **settings).save_model(model)


def run_fasttext_as_it_is(source: str, folder: str, model: str) -> None:
    """Score with a model that was trained on text that was not cleaned."""
    run_fasttext(
        source, folder, model, lambda texts: (text.replace("\n", " ") for text in texts.to_pylist())
    )


def run_fasttext(source: str, folder: str, model: str, prepare: Prepare = cleaned) -> None:
    import fasttext

    loaded = fasttext.load_model(model)

    def predict(texts: pa.Array) -> dict[str, pa.Array]:
        lines = [text + "\n" for text in prepare(texts)]
        labels, confidences = loaded.f.multilinePredict(lines, 1, 0.0, "strict")
        return {
            "prediction": pa.array([label[0][9:] for label in labels]),
            "confidence": pa.array(np.concatenate(confidences)),
        }

    in_parallel(source, folder, predict)


def train_tfidf(source: str, model: str) -> None:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    data = pq.read_table(source).to_pydict()
    # Bigrams and sublinear counts suit sentiment. On topics the defaults are more accurate.
    is_binary = len(set(data["label"])) == 2
    settings = {"sublinear_tf": True, "ngram_range": (1, 2)} if is_binary else {}
    pipeline = make_pipeline(TfidfVectorizer(**settings), LinearSVC())
    Path(model).write_bytes(pickle.dumps(pipeline.fit(data["text"], data["label"])))


def run_tfidf(source: str, folder: str, model: str) -> None:
    pipeline = pickle.loads(Path(model).read_bytes())

    def predict(texts: pa.Array) -> dict[str, pa.Array]:
        margins = pipeline.decision_function(texts.to_pylist())
        if margins.ndim == 1:
            margins = np.stack([-margins, margins], 1)
        return {
            "prediction": pa.array(pipeline.classes_[margins.argmax(1)]),
            "confidence": pa.array(margins.max(1)),
        }

    in_parallel(source, folder, predict)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
