"""Write what users store, with the release that is installed: `python make_fixtures.py NAME`.

Run it once for each new format version. `format1.tar.xz` came from commit 3341fbd. The files go in
one archive because each holds the same Unicode tables, which then take room only once.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import torch
import transformers

import scorer

CUES = {"good": "great lovely superb", "bad": "awful dreadful boring", "meh": "plain fair middling"}
FILLER = "the a film was and it café isn't running"
NEURAL = "--set epochs=3 --set embedding=4 --set learning_rate=0.05"
RECURRENT = f"{NEURAL} --set hidden=3 --set attention_size=4"
PAIR = "--text text --text second --label label"
TRAINED = {
    "linear": "--text text --label liked",
    "linear-classes": "--text text --label label",
    "linear-pair": f"{PAIR} --set lead=2",
    "multihot": f"--text text --label label --recipe sarcasm-mlp {NEURAL}",
    "sequence": f"--text text --label label --recipe imdb-attention {RECURRENT}",
    "sequence-pair": f"{PAIR} --recipe fnc-bilstm {RECURRENT} --set dense=4",
    "transformer": "--text text --label label --recipe transformer --set base=base",
}
EXPORTED = {
    "imported": "base",
    "imported-int8": "base --precision int8 --min-agreement 0",
}
TEXTS = ["A lovely film.", "Awful and boring!", "plain", "It isn't superb, zzqq", "", "Café " * 50]


def score(arguments: str) -> None:
    program = "import torch; from scorer.__main__ import start; start()"
    subprocess.run([sys.executable, "-c", program, *arguments.split()], check=True)


def training_rows() -> pa.Table:
    chance = random.Random(0)

    def sentence(label: str) -> str:
        words = chance.choices(FILLER.split(), k=4) + chance.choices(CUES[label].split(), k=2)
        chance.shuffle(words)
        return " ".join(words).capitalize() + "."

    labels = list(CUES) * 50
    return pa.table(
        {
            "text": [sentence(label) for label in labels],
            "second": [sentence(label) for label in labels],
            "label": labels,
            "liked": [int(label == "good") for label in labels],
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
    pq.write_table(training_rows(), "train.parquet")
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
        results = scorer.load(f"{name}.onnx").score(rows, probabilities=True)
        expected[name] = {"rows": rows, "results": results.to_pydict()}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


def make_job(folder: Path) -> None:
    os.chdir(folder)
    rows = pa.table({"id": range(len(TEXTS)), "text": TEXTS})
    for partition in ("job/in/dt=1", "job/in/dt=2"):
        Path(partition).mkdir(parents=True)
    pq.write_table(rows, "job/in/dt=1/a.parquet")
    pyarrow.csv.write_csv(rows, "job/in/dt=2/b.csv")
    with Path("job/in/dt=2/b.csv").open("a") as file:
        file.write("6,one cell,too many\n")
    score("run job/in -m linear-classes.onnx -o job/out --bad-rows job/bad.txt")


if __name__ == "__main__":
    archive = str(Path(sys.argv[1]).resolve())
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as stored:
        os.chdir(scratch)
        make_models(Path(stored))
        make_job(Path(stored))
        shutil.make_archive(archive, "xztar", stored)
