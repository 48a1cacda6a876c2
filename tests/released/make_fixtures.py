"""Write what users store, with the release that is installed: `python make_fixtures.py NAME`.

Run it once for each new format version. `format1.tar.xz` came from commit 3341fbd (0.1.0), which
had fewer tasks and families, and `format2.tar.xz` from 532ea31 (0.2.0). The files go in one archive
because each holds the same Unicode tables, which then take room only once.
"""

import json
import os
import random
import shutil
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import torch
import transformers

import scorer
from scorer.cli import main

CUES = {"good": "great lovely superb", "bad": "awful dreadful boring", "meh": "plain fair middling"}
FILLER = "the a film was and it café isn't running"
NEURAL = "--set epochs=3 --set embedding=4 --set learning_rate=0.05"
RECURRENT = f"{NEURAL} --set hidden=3 --set attention_size=4"
FAMILIES = {
    "linear": "",
    "multihot": f"--recipe sarcasm-mlp {NEURAL}",
    "sequence": f"--recipe imdb-attention {RECURRENT}",
    "transformer": "--recipe transformer --set base=base",
    "encoder": "--recipe encoder --set base=base",
}
LABEL_COLUMNS = {"single": "label", "multilabel": "tags", "regression": "stars"}
PAIR = "--text text --text second --label label"
TRAINED = {
    f"{family}-{task}": f"--text text --label {column} {options}"
    for family, options in FAMILIES.items()
    for task, column in LABEL_COLUMNS.items()
} | {
    "linear-binary": "--text text --label liked",
    "linear-pair": PAIR,
    "linear-separate-pair": f"{PAIR} --set columns=separate",
    "sequence-pair": f"{PAIR} --recipe fnc-bilstm {RECURRENT} --set dense=4",
    "encoder-pair": f"{PAIR} --recipe encoder --set base=base",
    "student": "--text text --label label --unlabelled plain.parquet --set base=base",
    "student-of-names": "--text text --classes classes.txt --set base=base",
}
EXPORTED = {
    "imported": "base",
    "imported-int8": "base --precision int8 --min-agreement 0",
}
JOBS = {
    "job": "run job/in -m linear-single.onnx -o job/out --bad-rows job/bad.txt",
    "converted": "run converted/in -m linear-multilabel.onnx -m linear-regression.onnx "
    "-o converted/out --format parquet",
}
TEXTS = ["A lovely film.", "Awful and boring!", "plain", "It isn't superb, zzqq", "", "Café " * 50]


def score(arguments: str) -> None:
    assert main(arguments.split()) == 0


def training_rows(seed: int) -> pa.Table:
    chance = random.Random(seed)

    def sentence(label: str) -> str:
        words = chance.choices(FILLER.split(), k=4) + chance.choices(CUES[label].split(), k=2)
        chance.shuffle(words)
        return " ".join(words).capitalize() + "."

    labels = list(CUES) * 50
    tags = {"good": ["good", "strong"], "bad": ["bad", "strong"], "meh": []}
    stars = {"good": 4.5, "bad": 1.5, "meh": 3.0}
    return pa.table(
        {
            "text": [sentence(label) for label in labels],
            "second": [sentence(label) for label in labels],
            "label": labels,
            "liked": [int(label == "good") for label in labels],
            "tags": [tags[label] for label in labels],
            "stars": [stars[label] for label in labels],
        }
    )


def save_base() -> None:
    words = " ".join(["[PAD] [UNK] [CLS] [SEP] [MASK] . !", FILLER, *CUES.values()]).split()
    transformers.BertTokenizer(vocab={w: at for at, w in enumerate(words)}).save_pretrained("base")
    config = transformers.BertConfig(
        vocab_size=len(words),
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=24,
        initializer_range=0.3,
        id2label=dict(enumerate(CUES)),
    )
    torch.manual_seed(0)
    transformers.BertForSequenceClassification(config).save_pretrained("base")


def make_models(folder: Path) -> None:
    pq.write_table(training_rows(seed=0), "train.parquet")
    pq.write_table(training_rows(seed=1).select(["text"]), "plain.parquet")
    Path("classes.txt").write_text("".join(f"{name}\t{cues}\n" for name, cues in CUES.items()))
    save_base()
    for name, options in TRAINED.items():
        score(f"train train.parquet {options} -o {name}.onnx")
        shutil.copy(f"{name}.pt", folder)
    for name, options in EXPORTED.items():
        score(f"export {options} -o {name}.onnx")
    expected = {}
    for name in [*TRAINED, *EXPORTED]:
        shutil.copy(f"{name}.onnx", folder)
        rows = list(zip(TEXTS, TEXTS[::-1], strict=True)) if name.endswith("pair") else TEXTS
        has_classes = not name.endswith("regression")
        results = scorer.load(f"{name}.onnx").score(rows, probabilities=has_classes)
        expected[name] = {"rows": rows, "results": results.to_pydict()}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


def make_jobs(folder: Path) -> None:
    os.chdir(folder)
    rows = pa.table({"id": range(len(TEXTS)), "text": TEXTS})
    for partition in ("job/in/dt=1", "job/in/dt=2", "converted/in"):
        Path(partition).mkdir(parents=True)
    pq.write_table(rows, "job/in/dt=1/a.parquet")
    pyarrow.csv.write_csv(rows, "job/in/dt=2/b.csv")
    with Path("job/in/dt=2/b.csv").open("a") as file:
        file.write("6,one cell,too many\n")
    Path("converted/in/a.jsonl").write_text('{"id": 1, "text": "A lovely film."}\n')
    Path("converted/in/b.jsonl").write_text('{"id": 2, "text": "Awful!", "late": true}\n')
    for command in JOBS.values():
        score(command)


if __name__ == "__main__":
    archive = str(Path(sys.argv[1]).resolve())
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as stored:
        os.chdir(scratch)
        make_models(Path(stored))
        make_jobs(Path(stored))
        shutil.make_archive(archive, "xztar", stored)
