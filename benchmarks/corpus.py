"""Filter a corpus by language and by quality, with score and with datatrove.

Both read .jsonl.zst shards, apply the same two fastText models, and write the kept and the rejected
documents as .jsonl.zst. The time of `score export`, which is run once, is reported apart.
"""

import argparse
import json
import os
import random
import sys
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
from inputs import recombined, source_texts
from timing import SCORE, Command, Timing, header, once, row

from scorer.compute.parallel import usable_cores

ENGLISH, QUALITY = 0.65, 0.5  # The same limits are in datatrove_peer.py.
FOREIGN_SHARE = 0.25
SENTENCES = 10  # A foreign document has so many, and is about as long as a review.
# fastText adds 1e-5 to a probability, so a document this near a limit may fall on either side.
TOLERANCE = 1e-4


def documents(data: Path) -> Iterator[dict[str, object]]:
    """Mix film reviews with paragraphs in 205 languages, none of which a model trained on."""
    chance = random.Random(0)
    reviews = recombined(source_texts("reviews", data))
    frame = pd.read_parquet(data / "languages" / "test.parquet")
    languages = [rows.text.tolist() for _, rows in frame.groupby("label")]
    for number in count():
        if chance.random() < FOREIGN_SHARE:
            text = "\n".join(chance.choices(chance.choice(languages), k=SENTENCES))
        else:
            text = next(reviews).replace("<br /><br />", "\n")
        text = text.strip()  # datatrove strips characters, such as U+0085, that fastText reads.
        metadata = {"url": f"https://example.com/{number}", "crawl": "2026-40"}
        yield {"id": str(number), "text": text, "metadata": metadata}


def make_shards(args: argparse.Namespace) -> Path:
    folder = args.work / f"corpus-{args.shards}x{args.documents}"
    last = folder / f"{args.shards - 1:05}.jsonl.zst"
    if not last.exists():
        folder.mkdir(parents=True, exist_ok=True)
        stream = documents(args.data)
        for number in range(args.shards):
            lines = [json.dumps(d, ensure_ascii=False) for d in islice(stream, args.documents)]
            content = pa.compress("\n".join([*lines, ""]).encode(), "zstd", asbytes=True)
            (folder / f"{number:05}.jsonl.zst").write_bytes(content)
    return folder


def read_documents(folder: Path) -> dict[str, dict[str, object]]:
    """Return the documents by their ids, without their texts."""
    found = {}
    for path in folder.rglob("*.zst"):
        for line in pa.input_stream(path).read().splitlines():
            document = json.loads(line)
            assert document["id"] not in found, "A document was written twice."
            found[document["id"]] = document | {"text": None}
    return found


def compare(ours: Path, theirs: Path, total: int) -> tuple[int, int]:
    """Return how many documents score kept, and on how many at a limit the two disagree."""
    kept, rejected = read_documents(ours / "kept"), read_documents(ours / "rejected")
    assert len(kept) + len(rejected) == len(kept | rejected) == total, "A document was lost."
    their_kept = read_documents(theirs / "kept")
    assert len(their_kept) + len(read_documents(theirs / "rejected")) == total
    different = kept.keys() ^ their_kept.keys()
    for key in different:
        document = kept.get(key) or rejected[key]
        margins = document["lid_confidence"] - ENGLISH, document["quality_confidence"] - QUALITY
        assert min(map(abs, margins)) < TOLERANCE, f"Only one of the two kept {document}."
    return len(kept), len(different)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of data sets (see docs/benchmarks.md)")
    parser.add_argument("language", type=Path, help="lid.176.ftz")
    parser.add_argument("quality", type=Path, help="a fastText model of two classes")
    parser.add_argument("--label", default="pos", help="the quality model's label to keep")
    parser.add_argument(
        "--datatrove",
        default="",
        help="a folder from `pip install --target FOLDER datatrove orjson zstandard regex "
        "fasteners fasttext-numpy2-wheel`",
    )
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--shards", type=int, default=8)
    parser.add_argument("--documents", type=int, default=20_000, help="in each shard")
    args = parser.parse_args()
    source, work = make_shards(args), args.work.absolute()
    outputs = {"score": work / "filtered", "datatrove": work / "filtered-by-datatrove"}

    models = {"lid": args.language.absolute(), "quality": args.quality.absolute()}
    export_seconds = 0.0
    ours: Command = [*SCORE, "run", source, "-o", outputs["score"] / "kept"]
    for name, model in models.items():
        export_seconds += once([*SCORE, "export", model, "-o", work / f"{name}.onnx"])[0]
        ours += ["-m", work / f"{name}.onnx"]
    ours += ["--where", f"lid:en>={ENGLISH}", "--where", f"quality:{args.label}>={QUALITY}"]
    ours += ["--rejects", outputs["score"] / "rejected"]

    def theirs(source: Path) -> Command:
        settings = [f"PYTHONPATH={args.datatrove}", f"HF_HOME={work / 'datatrove-cache'}"]
        peer = Path(__file__).with_name("datatrove_peer.py")
        isolated = ["unshare", "-rn" if os.getuid() else "-n", "env", *settings, sys.executable]
        places = [source, outputs["datatrove"], *models.values()]
        return [*isolated, peer, *places, args.label, str(usable_cores())]

    # On its first run, datatrove copies the models into its cache, and score compiles its kernels.
    small = make_shards(argparse.Namespace(**vars(args) | {"shards": 1, "documents": 100}))
    once(theirs(small), outputs["datatrove"])
    once([small if word == source else word for word in ours], outputs["score"])

    commands = {"score": ours, "datatrove": theirs(source)}
    rounds = [
        {name: once(command, outputs[name]) for name, command in commands.items()}
        for _ in range(args.runs)
    ]
    timings = {
        name: Timing([r[name][0] for r in rounds], max(r[name][1] for r in rounds))
        for name in commands
    }
    total = args.shards * args.documents
    kept, different = compare(outputs["score"], outputs["datatrove"], total)
    header("Program", "Seconds", "Documents a second", "Peak MiB of a process", "Times slower")
    for name, timing in timings.items():
        ratio = timing.seconds / timings["score"].seconds
        row(
            name, timing, f"{total / timing.seconds:,.0f}", f"{timing.peak_mib:.0f}", f"{ratio:.1f}"
        )
    print(f"\nKept {kept:,} of {total:,} documents.")
    print(f"Kept by only one program, and within {TOLERANCE:g} of a limit: {different}.")
    print(f"Exporting both models took {export_seconds:.1f} s.")


if __name__ == "__main__":
    main()
