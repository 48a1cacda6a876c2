"""Make a model file from an ONNX graph and a manifest, whichever library the model came from.

The graph is compared with a reference function, lowered in precision if that was asked for, and
sealed: the manifest and a checksum go into its metadata.
"""

import json
import logging
import random
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import onnx
import pyarrow as pa

from scorer import __version__
from scorer.compute.arrays import Array, from_strings, to_arrow
from scorer.errors import ScoreError
from scorer.export.precision import check_agreement, in_precision
from scorer.model.engine import AGREEMENT, differences
from scorer.model.file import CHECKSUM_KEY, MANIFEST_KEY, ModelFile, checksum, parse_model
from scorer.model.graph import has_large_table
from scorer.model.loaded import Model
from scorer.model.manifest import Manifest
from scorer.model.protobuf import Content, graph_of
from scorer.model.sessions import GraphError, Session
from scorer.text.inputs import Inputs
from scorer.train.options import Precision

log = logging.getLogger(__name__)

Columns = list[pa.Array]
# Gives the `probabilities` that the graph must reproduce for some rows of text.
Reference = Callable[[Columns], Array]

FIXED_TEXTS = [
    "It wasn\u2019t bad: the CAF\u00c9 staff were kind, and we\u00a0would go again!",
    "\u623f\u95f4\u5f88\u5e72\u51c0\uff0c\u30b5\u30fc\u30d3\u30b9\u3082\u826f\u3044 \U0001f44d",
    "\u041e\u0447\u0435\u043d\u044c \u043f\u043b\u043e\u0445\u043e, Stra\u00dfe 42",
    "zqxjk",
]
SPECIAL_TOKENS_TEXT = "a [SEP] b [MASK] c <s>d</s> e <mask>"
# The numbers of words in the random texts that follow the fixed ones.
PROBE_LENGTHS = [3, 12]
CHECK_LENGTHS = [1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144, 377, 987, 2584]
AGREEMENT_LENGTHS = [1 + row % 40 for row in range(400)]
SAMPLE_ROWS = 1000
CHECK_BATCHES = 32  # A reference is slow, so it gets only this many batches of the sample.


def build_file(
    graph: onnx.ModelProto,
    manifest: Manifest,
    reference: Reference,
    *,
    name: str,
    sample: Columns | None,
    target: Precision,
    threads: int,
) -> ModelFile:
    """Check an fp32 graph on generated rows and on `sample`, and lower it to the `target`.

    The model file is returned in memory. Nothing is written.
    """
    full = checked_model(serialize(graph), manifest, reference, name, sample, threads)
    if target.precision == "fp32":
        return full.file

    manifest = full.manifest
    width = len(manifest.columns)
    rows = _random_rows(sample) if sample else _generated_texts(manifest, AGREEMENT_LENGTHS, width)
    expected = full.scores(rows, threads)
    del full
    examples = Inputs(manifest.tokenizer, _generated_texts(manifest, CHECK_LENGTHS, width))
    graph = in_precision(graph, target.precision, examples, threads)
    if target.precision == "fp16":
        manifest = replace(manifest, precision="fp16", prefers_gpu=True)
    else:
        manifest = replace(manifest, precision="int8", prefers_gpu=False)
    lowered = Model(parse_model(name, seal(graph, manifest)), "auto", threads)
    found = lowered.scores(rows, threads)
    agreement = check_agreement(target, manifest.scoring_task, expected, found, not sample)
    manifest = replace(manifest, agreement=agreement | {"device": lowered.device})
    return parse_model(name, seal(graph, manifest))


def checked_model(
    content: bytes | bytearray,
    manifest: Manifest,
    reference: Reference,
    name: str,
    sample: Columns | None,
    threads: int,
) -> Model:
    """Seal and load a serialized fp32 graph, and check it. A bytearray is sealed in place."""
    manifest = _with_probes(content, manifest)
    content += _metadata(content, manifest)
    model = Model(parse_model(name, content), "cpu", threads)
    _check(model, reference, _random_rows(sample) if sample else None)
    return model


def serialize(graph: onnx.ModelProto) -> bytes:
    """Return the bytes of a model file that has no metadata yet."""
    graph.producer_name, graph.producer_version = "score", __version__
    del graph.metadata_props[:]
    content: bytes = graph.SerializeToString()
    return content


def seal(graph: onnx.ModelProto, manifest: Manifest) -> bytes:
    """Return the bytes of a model file, with the manifest and the checksum in its metadata."""
    content = serialize(graph)
    return content + _metadata(content, manifest)


def _metadata(content: Content, manifest: Manifest) -> bytes:
    """Serialize the manifest and the checksum.

    Protobuf merges messages that follow each other, so these bytes can be appended to a graph's.
    """
    text = json.dumps(manifest.to_json(), ensure_ascii=False, separators=(",", ":"))
    digest = checksum(graph_of(content), text.encode())
    metadata = onnx.ModelProto()
    onnx.helper.set_model_props(metadata, {MANIFEST_KEY: text, CHECKSUM_KEY: digest})
    serialized: bytes = metadata.SerializeToString()
    return serialized


def example_feed(manifest: Manifest) -> dict[str, Array]:
    """Return the graph's inputs for the probes, which are a few rows of different lengths."""
    inputs = Inputs(manifest.tokenizer, _probe_texts(manifest))
    return inputs.feed(np.arange(len(inputs)))


def _probe_texts(manifest: Manifest) -> Columns:
    """Generate the texts that a model is tested on at each load.

    They are stored in the file, so they must never be a user's texts.
    """
    return _generated_texts(manifest, PROBE_LENGTHS, max(manifest.widths))


def _with_probes(content: Content, manifest: Manifest) -> Manifest:
    """Record the graph's results for a few texts, which it must give again whenever it loads."""
    feed = example_feed(manifest)
    try:
        # The results are those that any client gets, unless that would copy a large table twice.
        probabilities = Session(content, "cpu", whole=not has_large_table(content)).run(feed)
    except GraphError as error:
        raise ScoreError(
            f"ONNX Runtime cannot run this network ({error}); choose a model of another family."
        ) from error
    probes = {
        "texts": [column.to_pylist() for column in _probe_texts(manifest)],
        "inputs": {name: array.tolist() for name, array in feed.items()},
        "probabilities": probabilities.tolist(),
    }
    return replace(manifest, probes=probes)


def _generated_texts(manifest: Manifest, lengths: list[int], width: int) -> Columns:
    """Return `width` columns: the fixed texts, and a text of random known words for each length."""
    generator = random.Random(0)
    words = manifest.tokenizer.streams[0].encoder.words[:2000] or ["a"]
    columns = []
    for column in range(width):
        texts = FIXED_TEXTS + [" ".join(generator.choices(words, k=length)) for length in lengths]
        columns.append(from_strings(texts[column:] + texts[:column]))
    return columns


def _random_rows(columns: Columns) -> Columns:
    rows = to_arrow(np.random.default_rng(0).permutation(len(columns[0]))[:SAMPLE_ROWS])
    return [column.take(rows) for column in columns]


def _check(model: Model, reference: Reference, sample: Columns | None) -> None:
    """Compare the model with its reference on padded batches, a single row and the sample."""
    manifest = model.manifest
    batches = []
    for width in manifest.widths:
        batches.append(_generated_texts(manifest, CHECK_LENGTHS, width))
        batches.append([from_strings([SPECIAL_TOKENS_TEXT])] * width)
    if sample:
        ids = np.cumsum(Inputs(manifest.tokenizer, sample).lengths[0])
        rows = 1 + ids.searchsorted(CHECK_BATCHES * manifest.batch_ids)
        batches.append([column[:rows] for column in sample])

    def difference(columns: Columns) -> float:
        found = model.scores(columns, model.threads)
        of_rows = differences(found.probabilities, reference(columns))
        return float(of_rows[found.answered].max(initial=0))

    largest = np.max([difference(columns) for columns in batches])
    if not largest <= AGREEMENT:
        remedy = "export it with the versions in constraints.txt"
        if "config" in manifest.architecture:
            remedy = "in some families padding changes a row's result, so choose another"
        raise ScoreError(
            f"The graph differs from the original model by {largest:.1e}, over the limit of "
            f"{AGREEMENT}, so it was not written; {remedy}."
        )
    log.info("The graph and the original model agree to %.1e.", largest)
