"""Train the built-in sentiment model: python examples/train_sentiment.py DATA_FOLDER

The folder holds imdb/, reviews/, sentiment/ and languages/, which docs/sentiment-model.md credits.
"""

import argparse
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pyarrow as pa
import torch
from english import english
from long_texts import calibrated_on_long_texts
from sentiment_rows import load_rows

from scorer.export.build import seal
from scorer.export.tracing import export_checkpoint
from scorer.labelled.splitting import Rows, Split
from scorer.model.file import ModelFile, open_model
from scorer.model.labels import Labels
from scorer.storage.publish import published
from scorer.text.inputs import Inputs
from scorer.train import training
from scorer.train.checkpoint import Checkpoint
from scorer.train.data.dataset import CHECK_BYTES, CHECK_ROWS, Dataset
from scorer.train.options import TrainOptions
from scorer.train.recipes.recipe import load_settings
from scorer.train.runtime import using_pytorch
from scorer.train.tasks.single import SingleLabelTraining

LONG_BYTES = 500  # The network would be slow on a longer text, and adds little there.
# Chosen on the validation rows and DynaSent's `dev` rows.
NGRAMS = {"search": False, "l2": 3}
NETWORK = {
    "embedding": 192,
    "filters": 80,
    "layers": 2,
    "skip_above": LONG_BYTES,
    "tune_vectors": True,
    "adversarial": 1.5,
    "dropout": 0.1,
    "word_dropout": 0.05,
    "epochs": 2,
    "batch_size": 512,
    "learning_rate": 0.003,
    "schedule": "linear",
    "averaging": 0,
}
SETTINGS = {"markup": "strip", "refit": False, **NGRAMS, **NETWORK}
TASK = SingleLabelTraining(Labels(["neg", "pos"], "string"))
ALIASES = {"0": 0, "negative": 0, "1": 1, "positive": 1}
BUILT_IN = Path(__file__).parents[1] / "scorer" / "models" / "sentiment.onnx"


def as_rows(table: pd.DataFrame) -> Rows:
    """`score train` reads only hard labels, so the rows with their soft targets are built here."""
    positive = table.target.to_numpy(np.float32)
    return Rows.of(
        [pa.array(table.text.tolist(), pa.large_binary())],
        np.stack([1 - positive, positive], axis=1),
        table.weight.where(~table.is_validation, 1).to_numpy(np.float32),
    )


def is_long(table: pd.DataFrame) -> pd.Series:
    return table.text.map(lambda text: len(text.encode()) > LONG_BYTES)


def as_dataset(table: pd.DataFrame) -> Dataset:
    """Only the texts that both parts read can tell their balance, so only those validate."""
    rows = as_rows(table)
    validates = table.is_validation & ~is_long(table)
    sides = np.flatnonzero(~table.is_validation), np.flatnonzero(validates)
    return Dataset(
        columns=["text"],
        label_column="label",
        task=TASK,
        everything=rows,
        splits=[Split(*map(rows.take, sides))],
        is_rebalanced=False,
        left_out={},
        positions=np.arange(len(rows)),
    )


def train(table: pd.DataFrame, threads: int | None) -> ModelFile:
    data, cpu = as_dataset(table), torch.device("cpu")
    with using_pytorch(threads):
        chosen = training.choose(data, load_settings("cnn", SETTINGS), cpu)
        return export(training.finish(chosen, cpu), table[table.is_validation])


def export(checkpoint: Checkpoint, held_out: pd.DataFrame) -> ModelFile:
    """Calibrate the long texts, and record how the model does on held-out rows that have a side."""
    manifest, classifier = calibrated_on_long_texts(
        checkpoint, as_rows(held_out[is_long(held_out)])
    )
    rows = as_rows(held_out[held_out.target != 0.5])
    outputs = classifier.probabilities(Inputs(manifest.tokenizer, rows.texts)).numpy()
    figures = TASK.figures(outputs, rows.targets, np.ones(len(rows), np.int64))
    manifest = replace(manifest, validation=manifest.validation | figures | {"rows": len(rows)})
    sample = rows.sample(CHECK_ROWS, CHECK_BYTES).plain_texts()
    return export_checkpoint(Checkpoint(manifest, classifier), "sentiment", sample, TrainOptions())


def finish(file: ModelFile, table: pd.DataFrame, folder: Path, path: Path) -> None:
    """Add what only the built-in model has, and write it. Its graph stays as it is.

    It reads any text column, takes other names for its labels, and abstains on other languages.
    """
    manifest = file.manifest
    [stream] = manifest.tokenizer.streams
    language = english(stream.encoder, table.text, folder)
    stream = replace(stream, encoder=replace(stream.encoder, language=language))
    manifest = replace(
        manifest,
        tokenizer=replace(manifest.tokenizer, streams=[stream]),
        labels=replace(manifest.labels, aliases=ALIASES),
        any_column=True,
    )
    with published(path) as output:
        output.write(seal(onnx.load_from_string(file.content), manifest))
    print(f"Wrote {path}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=BUILT_IN)
    parser.add_argument("--threads", type=int)
    parser.add_argument(
        "--language-only", action="store_true", help="keep the weights, and redo only the language"
    )
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("scorer").setLevel(logging.INFO)
    table = load_rows(arguments.folder)
    if arguments.language_only:
        file = open_model(arguments.output)
    else:
        file = train(table, arguments.threads)
    finish(file, table, arguments.folder, arguments.output)


if __name__ == "__main__":
    main()
