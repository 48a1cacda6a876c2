"""Train the built-in sentiment model: python examples/train_sentiment.py DATA_FOLDER

The folder holds imdb/train.parquet and reviews/train.csv; docs/sentiment-model.md credits both.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import onnx
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from english import english

import scorer
from scorer.export.build import seal
from scorer.model.file import ModelFile, open_model
from scorer.storage.publish import published

# Chosen on folds of the two training splits. The sentences are few and short beside IMDB's
# reviews, so they count for more, and so do character n-grams.
SENTENCE_WEIGHT = 15
SETTINGS = {"search": False, "l2": 4, "piece_weight": 2.5}
ALIASES = {"0": 0, "negative": 0, "1": 1, "positive": 1}
BUILT_IN = Path(__file__).parents[1] / "scorer" / "models" / "sentiment.onnx"


def combined(folder: Path) -> pa.Table:
    imdb = pq.read_table(folder / "imdb" / "train.parquet").to_pydict()
    reviews = pyarrow.csv.read_csv(folder / "reviews" / "train.csv").to_pydict()
    return pa.table(
        {
            "text": imdb["text"] + reviews["text"],
            "label": imdb["label"] + [("neg", "pos")[value] for value in reviews["sentiment"]],
            "weight": [1] * len(imdb["text"]) + [SENTENCE_WEIGHT] * len(reviews["text"]),
        }
    )


def finish(rows: pa.Table, file: ModelFile, path: Path) -> None:
    """Add what only the built-in model has, and write it. Its graph stays as it is.

    It reads any text column, takes other names for its labels, and abstains on other languages.
    """
    manifest = file.manifest
    [stream] = manifest.tokenizer.streams
    language = english(stream.encoder, rows["text"].combine_chunks(), rows["weight"].to_numpy())
    stream = replace(stream, encoder=replace(stream.encoder, language=language))
    manifest = replace(
        manifest,
        tokenizer=replace(manifest.tokenizer, streams=[stream]),
        labels=replace(manifest.labels, aliases=ALIASES),
        any_column=True,
    )
    with published(path) as output:
        output.write(seal(onnx.load_from_string(file.content), manifest))
    print(f"Wrote {path}: {manifest.validation}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=BUILT_IN)
    parser.add_argument(
        "--language-only", action="store_true", help="keep the weights, and redo only the language"
    )
    arguments = parser.parse_args()
    rows = combined(arguments.folder)
    if arguments.language_only:
        file = open_model(arguments.output)
    else:
        columns = {"text": "text", "label": "label", "weight": "weight"}
        file = scorer.fit(rows, **columns, settings=SETTINGS, device="cpu").file
    finish(rows, file, arguments.output)


if __name__ == "__main__":
    main()
