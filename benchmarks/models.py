"""The benchmarks' models: the data and the options of each."""

import random
from argparse import Namespace
from pathlib import Path
from typing import NamedTuple

from pretrained_peers import SST2
from timing import SCORE, output_of

# Paths are relative to the data folder.
SETS = {
    "imdb": "imdb/{}.parquet --text text --label label",
    "sarcasm": "sarcasm/{}.jsonl --text headline --label is_sarcastic",
    "reviews": "reviews/{}.csv --text text --label sentiment",
    "clinc150": "clinc150/{}.csv --text text --label label",
    "hotels-zh": "hotels-zh/{}.csv --text text --label label",
    "reuters": "reuters/{}.parquet --text subject --text body --label label",
    "fnc1": "fnc1/{0}_stances.csv --text Headline --text articleBody --label Stance "
    "--join fnc1/{0}_bodies.csv --on BodyID",
}
GLOVE = "--vectors vectors/glove.6B.50d.top60k.txt.gz"
# One pass over each batch, for four epochs: the variants are compared with each other.
PLAIN = (
    "--recipe imdb-attention --set attention=none --set pooling=max --set adversarial=0 "
    "--set epsilon=0.00003 --set epochs=4"
)

DEFAULTS = {f"default-{name}": (name, "") for name in SETS}
# These train in minutes, so their accuracy is measured with several seeds.
RECIPES = {
    "fnc-bilstm": ("fnc1", f"--recipe fnc-bilstm {GLOVE}"),
    "pair": ("fnc1", "--recipe pair"),
    "reviews-rnn": ("reviews", "--recipe reviews-rnn"),
    "sarcasm-mlp": ("sarcasm", "--recipe sarcasm-mlp"),
    "imdb-lstm": ("imdb", "--recipe imdb-lstm"),
}
ATTENTION = {
    "imdb-attention": ("imdb", f"--recipe imdb-attention {GLOVE}"),
    "imdb-attention-5": ("imdb", f"--recipe imdb-attention {GLOVE} --set ensemble=5"),
}
VARIANTS = {
    "variant-base": ("imdb", f"{PLAIN} {GLOVE}"),
    "variant-lstm": ("imdb", f"{PLAIN} {GLOVE} --set cell=lstm"),
    "variant-no-vectors": ("imdb", f"{PLAIN} --set embedding=50"),
    "variant-frozen": ("imdb", f"{PLAIN} {GLOVE} --set tune_vectors=false"),
    "variant-multihead": ("imdb", f"{PLAIN} {GLOVE} --set attention=multihead"),
    "variant-max-mean": ("imdb", f"{PLAIN} {GLOVE} --set pooling=max+mean"),
}
# Both are validated on the same rows, on which the cascade's threshold is then chosen.
CASCADE = {"cascade-fast": ("sarcasm", ""), "minilm": ("sarcasm", "--recipe transformer")}
MODELS = DEFAULTS | RECIPES | ATTENTION | VARIANTS | CASCADE

TASK_SETS = {
    "goemotions": "goemotions/{}.parquet --text text --label labels",
    "emobank": "emobank/{}.csv --text text --label valence",
}


class Family(NamedTuple):
    """A model that is only timed, so that one pass over short texts is training enough."""

    data: str
    options: str
    most_rows: int
    columns: tuple[str, ...] = ("text",)


ONE_EPOCH, PAIR = "--set epochs=1", ("text", "second")
FAMILIES = {
    "linear": Family("imdb", "", 2_000_000),
    "linear, multi-label": Family("goemotions", "", 2_000_000),
    "linear, regression": Family("emobank", "", 2_000_000),
    "linear pair": Family("fnc1", "--recipe pair", 1_000_000, PAIR),
    "linear, 150 classes": Family("clinc150", "", 2_000_000),
    "cnn": Family("sarcasm", f"--recipe cnn {ONE_EPOCH}", 2_000_000),
    "multihot": Family("sarcasm", f"--recipe sarcasm-mlp {ONE_EPOCH}", 2_000_000),
    "LSTM": Family("sarcasm", f"--recipe imdb-lstm {ONE_EPOCH}", 1_000_000),
    "GRU with attention": Family("sarcasm", f"--recipe imdb-attention {ONE_EPOCH}", 200_000),
    "BiLSTM pair": Family("fnc1", f"--recipe fnc-bilstm {ONE_EPOCH}", 100_000, PAIR),
    "encoder": Family("reviews", "--recipe encoder", 10_000),
    "encoder, int8": Family("reviews", "--recipe encoder --precision int8", 10_000),
    "transformer": Family("reviews", f"--recipe transformer {ONE_EPOCH}", 10_000),
    "transformer, int8": Family(
        "reviews", f"--recipe transformer {ONE_EPOCH} --precision int8", 10_000
    ),
}


def located(options: str, data: Path) -> list[str | Path]:
    return [data / word if "/" in word else word for word in options.split()]


def test_rows(name: str, data: Path) -> list[str | Path]:
    return located(SETS[name].format("competition_test" if name == "fnc1" else "test"), data)


def trained(name: str, args: Namespace, seed: int = 0) -> Path:
    """Return a model's file, training it if the work folder does not have it yet."""
    data, options = MODELS[name]
    path = args.work / (f"{name}-seed{seed}.onnx" if seed else f"{name}.onnx")
    if not path.exists():
        arguments = located(f"{SETS[data].format('train')} {options}", args.data)
        if name in CASCADE:
            arguments[:1] = _split_sarcasm(args)
        output_of([*SCORE, "train", *arguments, "--set", f"seed={seed}", "-o", path])
    return path


def exported(name: str, precision: str, args: Namespace) -> Path:
    """Return the imported `distilbert`, or a trained model, at a precision."""
    path = args.work / f"{name}-{precision}.onnx"
    if not path.exists():
        source = SST2 if name == "distilbert" else trained(name, args).with_suffix(".pt")
        output_of([*SCORE, "export", source, "--precision", precision, "-o", path])
    return path


def family_model(name: str, args: Namespace) -> Path:
    family = FAMILIES[name]
    path = args.work / f"family-{'-'.join(name.replace(',', '').split())}.onnx"
    if not path.exists():
        rows = (SETS | TASK_SETS)[family.data].format("train")
        output_of([*SCORE, "train", *located(f"{rows} {family.options}", args.data), "-o", path])
    return path


def _split_sarcasm(args: Namespace) -> list[str | Path]:
    lines = (args.data / "sarcasm" / "train.jsonl").read_bytes().splitlines(keepends=True)
    random.Random(0).shuffle(lines)
    training, validation = (args.work / f"sarcasm-{n}.jsonl" for n in ("training", "validation"))
    validation.write_bytes(b"".join(lines[: len(lines) // 10]))
    training.write_bytes(b"".join(lines[len(lines) // 10 :]))
    return [training, "--validation", validation]
