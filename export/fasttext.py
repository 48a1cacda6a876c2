"""Turn a supervised fastText model into a graph and a manifest, with no PyTorch.

fastText takes the mean of some rows of its input matrix, and multiplies that by its output matrix.
Both steps are linear, so the matrices are multiplied in advance if that leaves fewer columns.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx
from onnx import numpy_helper

from scorer.compute.arrays import Array
from scorer.errors import ScoreError, UsageError, listing, require
from scorer.export.build import serialize
from scorer.export.fasttext_file import FastTextFile, damaged, huffman_tree, spellings
from scorer.export.renaming import FASTTEXT_PREFIX, is_by_old_name, names_in_order
from scorer.model.labels import MAX_LABELS, Labels, imported_names
from scorer.model.manifest import Manifest, batch_ids_for_lookups
from scorer.model.protobuf import (
    CACHE_LINE,
    GRAPH_INITIALIZER,
    MODEL_GRAPH,
    TENSOR_DATA,
    field_header,
)
from scorer.text.characters import current_characters
from scorer.text.fasttext import FastTextEncoder, token_keys
from scorer.text.index import MAX_KEYS
from scorer.text.tokenizer import Stream, Tokenizer

MULTILABEL_LOSSES = ("ova", "ns")
BLOCK_VALUES = 2**21  # The input matrix is read this many values at a time.
MAX_FILE_BYTES = 2**31 - 2**24  # Protobuf's limit on an ONNX file, less some room for the rest.
MANIFEST_BYTES_PER_WORD = 16
EXAMPLE_WORDS = 2000  # The manifest spells this many words, from which test texts are generated.
NO_LIMIT = 2**24  # A manifest must state a `max_length`, though fastText cuts no text.

# Each part of the graph is written in ONNX's text syntax. `counts_0` has each id's weight in the
# mean, which is 0 for padding.
SIGNATURE = """
<ir_version: 10, opset_import: ["": 20]>
fasttext (int32[rows, length] ids_0, int32[rows] lengths_0, float[rows, length] counts_0)
    => (float[rows, {labels}] probabilities)
    <int64[1] first_axis = {{0}}, int64[1] second_axis = {{1}}, int64[1] flat = {{-1}}>
"""
MEAN_OF_ROWS = """
    looked_up = Gather(table, ids_0)
    weights = Unsqueeze(counts_0, second_axis)
    product = MatMul(weights, looked_up)
    mean = Squeeze(product, second_axis)
"""
# On a table of single numbers, GatherElements is several times as fast as Gather.
MEAN_OF_NUMBERS = """
    flat_ids = Reshape(ids_0, flat)
    flat_entries = GatherElements(table, flat_ids)
    shape = Shape(ids_0)
    looked_up = Reshape(flat_entries, shape)
    weighted = Mul(looked_up, counts_0)
    mean = ReduceSum(weighted, second_axis)
"""
SOFTMAX = "probabilities = Softmax({scores})"
SIGMOID = "probabilities = Sigmoid({scores})"
# With two labels there is one score: the second label's minus the first label's.
SOFTMAX_OF_TWO = """
    opposite = Neg({scores})
    both = Concat<axis = 1>(opposite, {scores})
    probabilities = Sigmoid(both)
"""
# The last three parts are the hierarchical softmax. `path_0` has a row for each branch of the
# tree, with the branch's probability for each text, and a last row of ones for the root.
BRANCHES = """
    by_node = Transpose({scores})
    opposite = Neg(by_node)
    both = Concat<axis = 0>(opposite, by_node)
    branches = Sigmoid(both)
    one = Constant<value = float {{1}}>()
    root = Constant<value = int64[4] {{0, 0, 1, 0}}>()
    path_0 = Pad(branches, root, one)
"""
LONGER_PATHS = """
    above_{step} = Gather(path_{step}, ancestors_{step})
    path_{next} = Mul(path_{step}, above_{step})
"""
LEAVES = """
    by_label = Gather(path_{step}, leaves)
    probabilities = Transpose(by_label)
"""


def convert(
    model: FastTextFile, name: str, columns: Sequence[str], label_names: Sequence[str]
) -> tuple[bytearray, Manifest]:
    """Return the serialized graph and the manifest. `columns` and `label_names` may be empty."""
    labels = _labels(model, name, label_names)
    try:
        encoder = _encoder(model)
        outputs = _outputs(model)
        is_premultiplied = len(outputs) <= model.inputs.columns
        width = min(outputs.shape)
        _check_size(name, encoder, 4 * (encoder.size * width + outputs.size))
        encoder.index  # noqa: B018  (Building it shows whether a word is listed twice.)
        graph = _graph(model, width, None if is_premultiplied else outputs)
        content, table = _with_empty_table(graph, encoder.size, width)
        _fill_table(table, model, encoder, outputs if is_premultiplied else None)
    except ValueError as error:
        raise damaged(name, error) from None
    manifest = Manifest(
        labels=labels,
        columns=list(columns or ["text"]),
        label_column="label",
        tokenizer=Tokenizer([Stream([0], encoder, max_length=NO_LIMIT)]),
        batch_ids=batch_ids_for_lookups(4 * width),
        prefers_gpu=False,
        any_column=not columns,
        recipe={"model": "fasttext", "loss": model.loss, "ensemble": 1},
        task="multilabel" if model.loss in MULTILABEL_LOSSES else "single",
    )
    return content, manifest


def _labels(model: FastTextFile, name: str, given: Sequence[str]) -> Labels:
    spelled = [label.decode(errors="backslashreplace") for label in spellings(model.labels)]
    fewest = 1 if model.loss in MULTILABEL_LOSSES else 2
    if not fewest <= len(spelled) <= MAX_LABELS:
        raise ScoreError(
            f"{name} has {len(spelled):,} labels, and a model takes {fewest} to {MAX_LABELS:,}; "
            "train it again with a number of labels in that range."
        )
    names = [label.removeprefix(FASTTEXT_PREFIX) or label for label in spelled]
    # fastText lists the commonest label first, so a list such as neg,pos could swap the classes.
    is_numbered = all(name.isdecimal() for name in names)
    is_sorted = names == sorted(names, key=int if is_numbered else str)
    if not (is_sorted or is_by_old_name(names, given)):
        raise UsageError(
            f"fastText orders this model's labels by their frequency ({listing(names)}); say "
            f"which is which, as in --labels {names[0]}=NAME."
        )
    return Labels([*imported_names(names, names_in_order(names, given))], "string")


def _encoder(model: FastTextFile) -> FastTextEncoder:
    data, starts, stops = model.words
    commonest = spellings((data, starts[:EXAMPLE_WORDS], stops[:EXAMPLE_WORDS]))
    words = b" ".join(commonest).decode(errors="ignore").split()
    encoder = FastTextEncoder(
        characters=current_characters(),
        words=[word for word in words if word != "</s>"],
        word_keys=token_keys(model.words),
        label_keys=token_keys(model.labels),
        word_rows=np.ones(len(starts), np.int32),
        buckets=model.buckets,
        kept_buckets=model.kept_buckets,
        min_characters=model.min_characters,
        max_characters=model.max_characters,
        max_words=model.max_words,
    )
    if not encoder.has_ngrams:  # No text can reach a bucket, so their rows are left out.
        encoder = replace(encoder, buckets=0, kept_buckets=None)
    encoder.check()
    return encoder


def _outputs(model: FastTextFile) -> Array:
    """Return the output matrix, without the rows that the predictions do not depend on."""
    outputs = model.outputs.read(0, model.outputs.rows)
    require(np.isfinite(outputs).all(), "a weight is not a number")
    if model.loss == "hs":  # A tree has one inner node fewer than it has leaves.
        return outputs[:-1]
    if model.loss == "softmax" and len(outputs) == 2:  # Only the scores' difference matters.
        return np.diff(outputs, axis=0)
    return outputs


def _check_size(name: str, encoder: FastTextEncoder, weight_bytes: int) -> None:
    size = weight_bytes + MANIFEST_BYTES_PER_WORD * len(encoder.word_keys)
    remedy = "prune it first with `fasttext quantize -cutoff ROWS`"
    if size > MAX_FILE_BYTES:
        raise ScoreError(
            f"{name} would take {size / 2**30:.1f} GiB, and an ONNX file holds at most 2; {remedy}."
        )
    if len(encoder.word_keys) + len(encoder.label_keys) > MAX_KEYS:
        raise ScoreError(f"{name} has over {MAX_KEYS:,} words; {remedy}.")


def _with_empty_table(graph: onnx.ModelProto, rows: int, width: int) -> tuple[bytearray, Array]:
    """Serialize a graph with a table of zeros at its end, and return that with a view of the table.

    The table can then be filled in place. Through the `onnx` package it would be held four times.
    """
    size = 4 * rows * width
    shape = [rows] if width == 1 else [rows, width]
    tensor = onnx.TensorProto(name="table", data_type=onnx.TensorProto.FLOAT, dims=shape)
    head = tensor.SerializeToString() + field_header(TENSOR_DATA, size)
    head = field_header(GRAPH_INITIALIZER, len(head) + size) + head
    head = graph.graph.SerializeToString() + head
    head = field_header(MODEL_GRAPH, len(head) + size) + head
    graph.ClearField("graph")
    # Pad the model's description with spaces, so that the table is aligned to a cache line.
    graph.doc_string = " "
    graph.doc_string += " " * (-len(serialize(graph) + head) % CACHE_LINE)
    head = serialize(graph) + head
    content = bytearray(len(head) + size)
    content[: len(head)] = head
    return content, np.frombuffer(content, "<f4", offset=len(head)).reshape(rows, width)


def _fill_table(
    table: Array, model: FastTextFile, encoder: FastTextEncoder, outputs: Array | None
) -> None:
    """Give each id its row of the input matrix, times the output matrix if that is given."""
    inputs = model.inputs
    step = max(1, BLOCK_VALUES // inputs.columns)
    for start in range(0, encoder.size - 1, step):
        with np.errstate(all="ignore"):  # The result is checked.
            block = inputs.read(start, min(start + step, encoder.size - 1))
            block = block if outputs is None else block @ outputs.T
        require(np.isfinite(block).all(), "a weight is not a number")
        table[1 + start : 1 + start + step] = block
    encoder.add_ngrams_to_words(model.words, table)


def _graph(model: FastTextFile, width: int, outputs: Array | None) -> onnx.ModelProto:
    """Build all of the graph but its table, whose rows have `width` numbers."""
    constants = {}
    nodes = [MEAN_OF_NUMBERS if width == 1 else MEAN_OF_ROWS]
    scores = "mean"
    if outputs is not None:
        constants["outputs"] = outputs.T
        nodes.append("scores = MatMul(mean, outputs)")
        scores = "scores"
    if model.loss == "hs":
        tree_nodes, tree_constants = _hierarchical_softmax(model.label_counts, scores)
        nodes += tree_nodes
        constants |= tree_constants
    elif model.loss in MULTILABEL_LOSSES:
        nodes.append(SIGMOID.format(scores=scores))
    else:
        nodes.append((SOFTMAX_OF_TWO if model.outputs.rows == 2 else SOFTMAX).format(scores=scores))
    signature = SIGNATURE.format(labels=model.outputs.rows)
    graph = onnx.parser.parse_model(signature + "{" + "\n".join(nodes) + "}")
    for name, values in constants.items():
        graph.graph.initializer.append(numpy_helper.from_array(values, name))
    return graph


def _hierarchical_softmax(counts: Array, scores: str) -> tuple[list[str], dict[str, Array]]:
    """Multiply the branches' probabilities from the root to each leaf, by pointer jumping.

    A row holds the product along a path that leads up from one branch. Each step multiplies it by
    the row of the ancestor where that path stops, which doubles the path's length. The rows are
    the left branches, the right ones, and then the root.
    """
    children = huffman_tree(counts)
    root = children.size
    row_of_node = np.full(len(counts) + len(children), root)
    row_of_node[children.T.ravel()] = np.arange(root)
    inner_rows = row_of_node[len(counts) :]
    ancestors = np.concatenate([inner_rows, inner_rows, [root]])
    nodes = [BRANCHES.format(scores=scores)]
    constants = {"leaves": row_of_node[: len(counts)]}
    step = 0
    while (ancestors != root).any():
        nodes.append(LONGER_PATHS.format(step=step, next=step + 1))
        constants[f"ancestors_{step}"] = ancestors
        ancestors = ancestors[ancestors]
        step += 1
    return [*nodes, LEAVES.format(step=step)], constants
