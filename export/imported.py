"""A Hugging Face classifier as a checkpoint, with the original to check it against."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import transformers

from scorer.compute.arrays import Array
from scorer.errors import UsageError, listing
from scorer.model.labels import Labels, label_key
from scorer.model.manifest import Manifest
from scorer.text.folding import decoded
from scorer.train.checkpoint import Checkpoint
from scorer.train.networks.catalog import resolve
from scorer.train.networks.classifier import Classifier
from scorer.train.networks.pretrained import Pretrained
from scorer.train.networks.transformer import network_for
from scorer.train.tasks import TASKS

FINE_TUNE = "fine-tune it with `score train --recipe transformer --set base=...`"


def import_classifier(
    name: str, columns: Sequence[str], label_names: Sequence[str]
) -> tuple[Checkpoint, Callable[[list[pa.Array]], Array]]:
    """Return the checkpoint, and a function that gives the original's outputs."""
    source = Pretrained(name)
    task = task_of(source)
    training_task = resolve(TASKS[task])
    labels = (
        _output_of(source, label_names)
        if task == "regression"
        else _labels(source.config, label_names)
    )
    source.check_size(len(labels))
    model, weights = source.load_model()
    network = network_for(source.architecture, len(labels))
    if weights.keys() != network.state_dict().keys():
        raise source.refusal("it has no trained classification head", FINE_TUNE)
    network.load_state_dict(weights, assign=True)
    original, tokenizer = source.load_tokenizer(len(columns) or 2)
    manifest = Manifest(
        task=task,
        labels=labels,
        columns=list(columns or ["text"]),
        label_column="label",
        tokenizer=tokenizer,
        batch_ids=network.batch_ids,
        prefers_gpu=network.prefers_gpu,
        any_column=not columns,
        architecture=source.architecture,
        recipe={"model": "transformer", "base": source.public_name, "ensemble": 1},
    )
    encode = partial(original, truncation=True, max_length=tokenizer.streams[0].max_length)

    def outputs(texts: list[pa.Array]) -> Array:
        return np.asarray(training_task.activate(_logits(model, encode, texts)))

    return Checkpoint(manifest, Classifier([network], training_task)), outputs


def task_of(source: Pretrained) -> str:
    """Work out what a model's logits mean: "single", "multilabel" or "regression"."""
    config = source.config
    classes = config.architectures or []
    names = " ".join(classes).lower().replace("_", "")
    sigmoid = getattr(config, "function_to_apply", None) == "sigmoid"
    if config.problem_type == "multi_label_classification" or sigmoid or "multilabel" in names:
        return "multilabel"
    if config.problem_type == "regression" or "regress" in names:
        return "regression"
    if not all(name.endswith("SequenceClassification") for name in classes):
        reason = f"it is a {classes[0]}, with no trained classification head"
        raise source.refusal(reason, FINE_TUNE)
    if config.num_labels == 1:
        return "regression"
    # A subclass can apply any loss to the same weights, and its code is not there to read.
    custom = [name for name in classes if not _is_standard(name)]
    if custom and config.problem_type != "single_label_classification":
        raise source.refusal(
            f"it was saved as the custom class {custom[0]}, which may be multi-label",
            "if it gives each row one label, set problem_type to single_label_classification in "
            "its config.json",
        )
    return "single"


def _is_standard(name: str) -> bool:
    """Whether `transformers` has a class of this name, or had it for TensorFlow or Flax."""
    return name.removeprefix("TF").removeprefix("Flax") in dir(transformers)


def _labels(config: Any, given: Sequence[str]) -> Labels:
    """Data sets often hold a class's number in place of its name, so that is an alias."""
    own = [str(config.id2label.get(number, "")) for number in range(config.num_labels)]
    names = [name.strip() for name in given or own]
    keys = set(map(label_key, names)) - {""}
    if not len(keys) == len(names) == len(own):
        raise UsageError(
            f"The model's {len(own)} labels ({listing(own)}) each need a name of their own; "
            "give them in that order with --labels."
        )
    if any(key.isdecimal() for key in keys):
        return Labels.of_texts(names)
    return Labels([*names], "string", {str(number): number for number in range(len(names))})


def _output_of(source: Pretrained, given: Sequence[str]) -> Labels:
    """A regression's one output is its logit, as it stands."""
    if source.config.num_labels != 1:
        raise source.refusal(
            f"it is a regression with {source.config.num_labels} outputs, and score gives each "
            "row one number"
        )
    if given:
        raise UsageError("--labels has no meaning for a regression model; leave it out.")
    return Labels(["label"], "string")


@torch.no_grad()
def _logits(model: Any, encode: Callable[..., Any], columns: list[pa.Array]) -> torch.Tensor:
    """Run the original on one row at a time, so that neither padding nor a batch plays a part."""
    model.config.return_dict = True
    takes_types = getattr(model.config, "type_vocab_size", 0) > 1
    logits = []
    for row in zip(*map(decoded, columns), strict=True):
        inputs = encode(*([text] for text in row), return_tensors="pt")
        if not takes_types:
            inputs.pop("token_type_ids", None)
        logits.append(model(**inputs).logits)
    return torch.cat(logits)
