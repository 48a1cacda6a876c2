"""Train SetFit with the default encoder: setfit_peer.py TRAIN.parquet FOLDER

The settings are SetFit's defaults, but for the 20 iterations of its paper. By default it would
train on every pair of rows, which is over two million pairs for 1,500 rows.
"""

import sys
import tempfile

import pandas as pd
from datasets import Dataset
from setfit import SetFitModel, Trainer, TrainingArguments

BASE = "sentence-transformers/all-MiniLM-L6-v2"


def main(source: str, folder: str) -> None:
    model, rows = SetFitModel.from_pretrained(BASE), Dataset.from_pandas(pd.read_parquet(source))
    with tempfile.TemporaryDirectory() as scratch:
        settings = TrainingArguments(
            scratch, num_iterations=20, save_strategy="no", report_to="none"
        )
        Trainer(model, settings, train_dataset=rows).train()
    model.save_pretrained(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
