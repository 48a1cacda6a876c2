"""Train the built-in sentiment model: python examples/train_sentiment.py DATA_FOLDER

The folder holds imdb/train.parquet and reviews/train.csv; docs/sentiment-model.md credits both.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import onnx
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from english import english

from scorer.export.build import export
from scorer.export.graph import seal
from scorer.export.precision import Precision
from scorer.model.file import open_model
from scorer.storage.publish import published
from scorer.train.data.dataset import Sources, load_dataset
from scorer.train.data.preparation import Preparation
from scorer.train.recipes.recipe import make_recipe
from scorer.train.training import choose_device, train

# Chosen on folds of the two training splits. The sentences are few and short beside IMDB's
# reviews, so they count for more, and so do word pieces.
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


def train_model(rows: pa.Table, output: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "sentiment.parquet")
        pq.write_table(rows, path)
        sources = Sources(data=path, text=["text"], label="label", weight="weight")
        data = load_dataset(sources, make_recipe(SETTINGS))
    checkpoint = train(Preparation(data, SETTINGS), choose_device("cpu"))
    labels = replace(checkpoint.manifest.labels, aliases=ALIASES)
    manifest = replace(checkpoint.manifest, labels=labels, any_column=True)
    full = Precision(precision="fp32", min_agreement=1)
    export(checkpoint._replace(manifest=manifest), output, data.check_texts(), full)


def add_language(rows: pa.Table, path: Path) -> None:
    """Make the model abstain on texts that are not English. Its graph stays as it is."""
    file = open_model(path)
    [stream] = file.manifest.tokenizer.streams
    language = english(stream.encoder, rows["text"].combine_chunks(), rows["weight"].to_numpy())
    stream = replace(stream, encoder=replace(stream.encoder, language=language))
    manifest = replace(file.manifest, tokenizer=replace(file.manifest.tokenizer, streams=[stream]))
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
    if not arguments.language_only:
        train_model(rows, arguments.output)
    add_language(rows, arguments.output)


if __name__ == "__main__":
    main()
