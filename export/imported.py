"""A Hugging Face classifier as a checkpoint, with the original to check it against."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import transformers

from scorer.compute.arrays import Array
from scorer.errors import UsageError, listing
from scorer.export.renaming import names_in_order
from scorer.model.labels import Labels, imported_names, label_key
from scorer.model.manifest import Manifest
from scorer.text.folding import decoded
from scorer.train.checkpoint import Checkpoint
from scorer.train.networks.classifier import Classifier
from scorer.train.networks.pretrained import Pretrained
from scorer.train.networks.sentence_base import SentenceFiles
from scorer.train.networks.transformer import network_for
from scorer.train.tasks.table import TRAINING_TASKS

FINE_TUNE = "fine-tune it with `score train --recipe transformer --set base=...`"
TASK_OF_ACTIVATION = {"softmax": "single", "sigmoid": "multilabel", "none": "regression"}
ACTIVATION_OF_PROBLEM = {
    "single_label_classification": "softmax",
    "multi_label_classification": "sigmoid",
    "regression": "none",
}


def import_classifier(
    name: str, columns: Sequence[str], label_names: Sequence[str]
) -> tuple[Checkpoint, Callable[[list[pa.Array]], Array]]:
    """Return the checkpoint, and a function that gives the original's outputs."""
    source = Pretrained(name)
    _check_class(source)
    files = SentenceFiles(source)
    activation = _activation(source, files)
    task = _task(source, activation)
    # The classifier takes only the activation from this task, so a reranker borrows multi-label's.
    activating = TRAINING_TASKS[TASK_OF_ACTIVATION[activation]]
    labels = (
        _regression_output(source, label_names)
        if task == "regression"
        else _labels(source.config, label_names)
    )
    source.check_size(len(labels))
    if len(files.modules) > 1:
        raise source.refusal("its modules.json adds layers that score cannot import", FINE_TUNE)
    model, weights = source.load_model()
    network = network_for(source.architecture, len(labels))
    if weights.keys() != network.state_dict().keys():
        raise source.refusal("it has no trained classification head", FINE_TUNE)
    network.load_state_dict(weights, assign=True)
    prompt = files.prompt()
    original, tokenizer = files.load_tokenizer(len(columns) or 2, None, prompt)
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
        return np.asarray(activating.activate(_logits(model, encode, prompt, texts)))

    return Checkpoint(manifest, Classifier([network], activating)), outputs


def _check_class(source: Pretrained) -> None:
    """Refuse a model that was saved as a class for another job, such as tagging tokens."""
    for name in source.config.architectures or []:
        states_task = source.config.problem_type or re.search("multi_?label|regress", name.lower())
        is_own_classifier = states_task and not _is_standard(name)
        if not (name.endswith("SequenceClassification") or is_own_classifier):
            raise source.refusal(f"it is a {name}, with no trained classification head", FINE_TUNE)


def _activation(source: Pretrained, files: SentenceFiles) -> str:
    """Return "softmax", "sigmoid" or "none", as `CrossEncoder` or `pipeline` would apply it."""
    config = source.config
    activation = ACTIVATION_OF_PROBLEM.get(config.problem_type) or _implied_activation(source)
    if activation == "softmax" and config.num_labels == 1:
        activation = "sigmoid"
    named = (
        files.model.get("activation_fn")
        or (getattr(config, "sentence_transformers", None) or {}).get("activation_fn")
        or getattr(config, "sbert_ce_default_activation_function", None)
    )
    if not named:
        return activation
    kind = named.rpartition(".")[2]
    if kind == "Identity":  # With several labels this is the default, and leaves it to the caller.
        return "none" if config.num_labels == 1 else activation
    if kind == "Sigmoid" and config.num_labels == 1:
        return "sigmoid"
    if kind not in ("Sigmoid", "Softmax") or config.num_labels == 1:
        raise source.refusal(f"score does not have its activation, {named}")
    if config.problem_type and kind.lower() != activation:
        reason = f"its activation is {named}, but its problem_type is {config.problem_type}"
        raise source.refusal(reason, "remove the one that is wrong from its files")
    return str(kind.lower())


def _implied_activation(source: Pretrained) -> str:
    """Choose the activation of a model that states no `problem_type`, or refuse to guess."""
    config = source.config
    classes = config.architectures or []
    names = " ".join(classes).lower().replace("_", "")
    if "multilabel" in names:
        return "sigmoid"
    if "regress" in names:
        return "none"
    remedy = f"set problem_type in its config.json to one of {listing(ACTIVATION_OF_PROBLEM)}"
    usual = "sigmoid" if config.num_labels == 1 else "softmax"
    asked = str(getattr(config, "function_to_apply", None) or usual).lower()
    if asked not in (usual, "default"):
        reason = f"its function_to_apply is {asked}, but `pipeline` would apply {usual}"
        raise source.refusal(reason, remedy)
    # A subclass can apply any loss to the same weights, and its code is not there to read.
    custom = [name for name in classes if not _is_standard(name)]
    if custom and config.num_labels > 1:
        reason = f"it was saved as the custom class {custom[0]}, which may be multi-label"
        raise source.refusal(reason, remedy)
    return usual


def _task(source: Pretrained, activation: str) -> str:
    """One logit is a score, such as a reranker's, unless the model says that it is a label's."""
    config = source.config
    is_label = activation == "sigmoid" and config.problem_type == "multi_label_classification"
    if config.num_labels == 1 and not is_label:
        return "regression"
    return TASK_OF_ACTIVATION[activation]


def _is_standard(name: str) -> bool:
    """Whether `transformers` has a class of this name, or had it for TensorFlow or Flax."""
    return name.removeprefix("TF").removeprefix("Flax") in dir(transformers)


def _labels(config: Any, given: Sequence[str]) -> Labels:
    """Data sets often hold a class's number in place of its name, so that is an alias."""
    own = [str(config.id2label.get(number, "")) for number in range(config.num_labels)]
    names = imported_names(own, names_in_order(own, given))
    if any(label_key(name).isdecimal() for name in names):
        return Labels.of_texts(names)
    return Labels([*names], "string", {str(number): number for number in range(len(names))})


def _regression_output(source: Pretrained, given: Sequence[str]) -> Labels:
    """A regression's one output has a name, and no labels."""
    if source.config.num_labels != 1:
        raise source.refusal(
            f"it is a regression with {source.config.num_labels} outputs, and score gives each "
            "row one number"
        )
    if given:
        raise UsageError("--labels has no meaning for a regression model; leave it out.")
    return Labels(["label"], "string")


@torch.no_grad()
def _logits(
    model: Any, encode: Callable[..., Any], prompt: str, columns: list[pa.Array]
) -> torch.Tensor:
    """Run the original on one row at a time, so that neither padding nor a batch plays a part."""
    model.config.return_dict = True
    takes_types = getattr(model.config, "type_vocab_size", 0) > 1
    logits = []
    for first, *others in zip(*map(decoded, columns), strict=True):
        inputs = encode([prompt + first], *([text] for text in others), return_tensors="pt")
        if not takes_types:
            inputs.pop("token_type_ids", None)
        logits.append(model(**inputs).logits)
    return torch.cat(logits)
