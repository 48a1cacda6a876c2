"""A Hugging Face classifier as a checkpoint, with the original to check it against."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from scorer.compute.arrays import Array
from scorer.errors import UsageError, listing
from scorer.model.labels import Labels, label_key
from scorer.model.manifest import Manifest
from scorer.text.folding import decoded
from scorer.train.checkpoint import Checkpoint
from scorer.train.networks.classifier import Classifier
from scorer.train.networks.pretrained import Pretrained
from scorer.train.networks.transformer import Transformer

FINE_TUNE = "fine-tune it with `score train --recipe transformer --set base=...`"


def import_classifier(
    name: str, columns: Sequence[str], label_names: Sequence[str]
) -> tuple[Checkpoint, Callable[[list[pa.Array]], Array]]:
    """Return the checkpoint, and a function that gives the original's probabilities."""
    source = Pretrained(name)
    _check_task(source)
    labels = _labels(source.config, label_names)
    source.check_size(len(labels))
    model, weights = source.load_model()
    network = Transformer(source.architecture, len(labels))
    if weights.keys() != network.state_dict().keys():
        raise source.refusal("it has no trained classification head", FINE_TUNE)
    network.load_state_dict(weights, assign=True)
    original, tokenizer = source.load_tokenizer(len(columns) or 2)
    manifest = Manifest(
        labels=labels,
        columns=list(columns or ["text"]),
        label_column="label",
        tokenizer=tokenizer,
        batch_ids=network.batch_ids,
        prefers_gpu=network.prefers_gpu,
        any_column=not columns,
        architecture=asdict(source.architecture),
        recipe={"model": "transformer", "base": source.public_name, "ensemble": 1},
    )
    encode = partial(original, truncation=True, max_length=tokenizer.streams[0].max_length)
    return Checkpoint(manifest, Classifier([network])), partial(_probabilities, model, encode)


def _check_task(source: Pretrained) -> None:
    config = source.config
    if not all(name.endswith("SequenceClassification") for name in config.architectures or []):
        made_as = config.architectures[0]
        raise source.refusal(f"it is a {made_as}, with no trained classification head", FINE_TUNE)
    if config.problem_type == "regression" or config.num_labels == 1:
        raise source.refusal("it is a regression model, which gives a number and not a label")
    sigmoid = getattr(config, "function_to_apply", None) == "sigmoid"
    if config.problem_type == "multi_label_classification" or sigmoid:
        raise source.refusal("it is a multi-label model, and score gives each row one label")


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


@torch.no_grad()
def _probabilities(model: Any, encode: Callable[..., Any], columns: list[pa.Array]) -> Array:
    rows = zip(*map(decoded, columns), strict=True)
    model.config.return_dict = True
    logits = [
        model(**encode(*([text] for text in row), return_tensors="pt")).logits for row in rows
    ]
    return np.asarray(torch.cat(logits).softmax(1))
