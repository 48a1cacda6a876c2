"""Lower a model's precision, and measure what that changes."""

import logging
from copy import deepcopy
from typing import Any

import numpy as np
import onnx

from scorer.errors import GateError
from scorer.export.int8 import to_int8
from scorer.model.scores import Scores
from scorer.model.tasks.task import Task
from scorer.text.inputs import Inputs
from scorer.train.options import Precision

log = logging.getLogger(__name__)


def in_precision(
    model: onnx.ModelProto, precision: str, examples: Inputs, threads: int
) -> onnx.ModelProto:
    """Convert an fp32 graph to fp16 or int8. `examples` calibrate int8's scales."""
    if precision == "fp16":
        return _to_fp16(model)
    feeds = [examples.feed(np.array([row])) for row in range(len(examples))]
    return to_int8(model, feeds, threads)


def check_agreement(
    target: Precision, task: Task, full: Scores, lowered: Scores, generated: bool
) -> dict[str, Any]:
    """Log and return the agreement with fp32. Raise a GateError if it is below the floor."""
    expected, found = (scores.probabilities[~full.blank] for scores in (full, lowered))
    if generated:  # Many such rows are toss-ups, so only the clearer half is compared.
        clarity = task.clarity(expected)
        clearer = clarity >= np.median(clarity)
        expected, found = expected[clearer], found[clearer]
    differences, same = abs(found - expected).max(1), task.agreement(expected, found)
    figures = {
        "rows": len(expected),
        "generated": generated,
        "same_label": same,
        "mean_difference": float(differences.mean()),
        "max_difference": float(differences.max()),
    }
    kind = "generated rows" if generated else "rows"
    summary = (
        f"{target.precision} agrees with fp32 on {same:.2%} of the {task.agreed} of "
        f"{len(expected):,} {kind} (floor {target.agreement_floor:.2%})"
    )
    if same < target.agreement_floor or not np.isfinite(differences).all():
        raise GateError(f"{summary}, so it was not written; use fp32, or lower --min-agreement.")
    log.info(
        "%s. The outputs differ by %.4f on average, and by %.4f at most.%s",
        summary,
        differences.mean(),
        differences.max(),
        " Give --sample to measure on your own rows." if generated else "",
    )
    return figures


def _to_fp16(model: onnx.ModelProto) -> onnx.ModelProto:
    """The last operator stays in fp32, so that a row's probabilities add up to 1."""
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    last = model.graph.node[-1].name
    inputs = deepcopy(list(model.graph.input))
    halved = OnnxModel(
        convert_float_to_float16(
            model,
            keep_io_types=True,
            disable_shape_infer=bool(model.graph.value_info),  # A traced graph has its types.
            node_block_list=[last],
            max_finite_val=3e4,
        )
    )
    halved.remove_cascaded_cast_nodes()
    halved.topological_sort(is_deterministic=True)
    converted: onnx.ModelProto = halved.model
    # The clean-up drops unused inputs, but a graph must take all that its tokenizer gives.
    del converted.graph.input[:]
    converted.graph.input.extend(inputs)
    return converted
