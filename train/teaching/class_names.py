"""Label texts from nothing but the names of the classes, with a sentence encoder."""

import os
import re
from pathlib import Path

import numpy as np

from scorer.compute.arrays import Array
from scorer.errors import ScoreError, listing
from scorer.model.labels import Labels, label_key, same_label_groups
from scorer.train.tasks.classes import MAX_CLASSES
from scorer.train.teaching.neighbours import NeighbourGraph

ROUNDS = 8
LOWEST_LOGIT = -30  # Arithmetic on far smaller posteriors would meet slow, subnormal numbers.
INVERSE_TEMPERATURE = 40.0  # Cosines times this are the logits of the classes.
# In a class's centre, its name weighs NAME_WEIGHT / sqrt(classes). The more classes there are, the
# narrower each is, and the better the mean of its texts describes it.
NAME_WEIGHT = 2.0
# A class's prior is its size to this power. At 1, large classes swallow their small neighbours.
PRIOR_POWER = 0.5


def read_class_names(name: str | os.PathLike[str]) -> tuple[Labels, list[str]]:
    """Return the labels, and the text that describes each to an encoder.

    Each line of the file has a name, and may have a description after a tab.
    """
    try:
        lines = Path(name).read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise ScoreError(f"Cannot read {name} ({error.strerror}); check --classes.") from error
    except UnicodeError as error:
        raise ScoreError(f"{name} is not text in UTF-8; save it as that.") from error
    descriptions: dict[str, str] = {}
    keys = set()
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        label, _, description = (part.strip() for part in line.partition("\t"))
        if not label or label_key(label) in keys:
            problem = f"repeats the class {label!r}" if label else "has no name before its tab"
            raise ScoreError(f"Line {number} of {name} {problem}; give each class one named line.")
        keys.add(label_key(label))
        descriptions[label] = _in_words(label, description)
        if not descriptions[label]:
            raise ScoreError(
                f"The class {label!r} in {name} has no words to go by; describe it after a tab."
            )
    if not 2 <= len(descriptions) <= MAX_CLASSES:
        raise ScoreError(
            f"{name} must name from 2 to {MAX_CLASSES:,} classes, not {len(descriptions):,}; "
            "put one name on each line."
        )
    for group in same_label_groups(descriptions):
        if len(group) > 1:
            raise ScoreError(f"{name} spells one class as {listing(group)}; keep one of the lines.")
    typed = Labels.of_texts(list(descriptions))
    by_value = dict(sorted(zip(typed.values, descriptions.values(), strict=True)))
    return Labels(list(by_value), typed.type), list(by_value.values())


def _in_words(label: str, description: str) -> str:
    """Write `lost_card` and `LostCard` as words. A name that is only a number says nothing."""
    words = re.sub(r"_+|(?<=[a-z])(?=[A-Z])", " ", label)
    has_letters = any(character.isalpha() for character in label)
    return ": ".join(filter(None, [words * has_letters, description]))


def class_probabilities(texts: Array, names: Array) -> Array:
    """Cluster the texts' embeddings by soft spherical k-means, with a centre tied to each name.

    In each round the classes are also spread among neighbours, so that similar texts agree.
    The texts are not centered, because that would break up a class that has most of them.
    """
    graph = NeighbourGraph(texts, len(names))
    name_weight = NAME_WEIGHT / len(names) ** 0.5
    names = _unit(names - names.mean(0))
    posteriors = graph.spread(_posteriors(texts, names, np.ones(len(names), np.float32)))
    for _ in range(ROUNDS):
        sizes = posteriors.sum(0) + 1
        centers = _unit(posteriors.T @ texts / sizes[:, None] + name_weight * names)
        posteriors = graph.spread(_posteriors(texts, centers, sizes))
    return posteriors


def _posteriors(texts: Array, centers: Array, sizes: Array) -> Array:
    """Return each text's posterior over the classes, whose `sizes` give the prior."""
    logits = INVERSE_TEMPERATURE * texts @ centers.T + PRIOR_POWER * np.log(sizes)
    odds = np.exp((logits - logits.max(1, keepdims=True)).clip(LOWEST_LOGIT))
    posteriors: Array = odds / odds.sum(1, keepdims=True)
    return posteriors


def _unit(vectors: Array) -> Array:
    unit: Array = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-6)
    return unit
