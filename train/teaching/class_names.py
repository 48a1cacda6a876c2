"""Label texts from nothing but the names of the classes, with a sentence encoder."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scorer.compute.arrays import Array
from scorer.errors import ScoreError
from scorer.model.labels import Labels, label_key
from scorer.train.tasks.classes import MAX_CLASSES
from scorer.train.teaching.neighbours import NeighbourGraph

ROUNDS = 8
LOWEST_LOGIT = -30  # Arithmetic on far smaller shares would meet slow, subnormal numbers.
INVERSE_TEMPERATURE = 40.0  # Cosines times this are the logits of the classes.
# A name weighs this over the root of the number of classes. The more classes there are, the
# narrower each is, and the better the mean of its texts describes it.
NAME_WEIGHT = 2.0
# A class's prior is its size to this power. At 1, large classes swallow their small neighbours.
PRIOR_POWER = 0.5


class ClassNames(NamedTuple):
    labels: Labels
    phrases: list[str]  # What the encoder reads for each label.


def read_class_names(name: str) -> ClassNames:
    """Read a name from each line, and any description after a tab."""
    try:
        lines = Path(name).read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise ScoreError(f"Cannot read {name} ({error.strerror}); check --classes.") from error
    except UnicodeError as error:
        raise ScoreError(f"{name} is not text in UTF-8; save it as that.") from error
    phrases: dict[str, str] = {}
    keys = set()
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        label, _, description = (part.strip() for part in line.partition("\t"))
        if not label or label_key(label) in keys:
            problem = f"repeats the class {label!r}" if label else "has no name before its tab"
            raise ScoreError(f"Line {number} of {name} {problem}; give each class one named line.")
        keys.add(label_key(label))
        phrases[label] = _phrase(label, description)
        if not phrases[label]:
            raise ScoreError(
                f"The class {label!r} in {name} has no words to go by; describe it after a tab."
            )
    if not 2 <= len(phrases) <= MAX_CLASSES:
        raise ScoreError(
            f"{name} must name from 2 to {MAX_CLASSES:,} classes, not {len(phrases):,}; "
            "put one name on each line."
        )
    typed = Labels.of_texts(list(phrases))
    values, ordered = zip(*sorted(zip(typed.values, phrases.values(), strict=True)), strict=True)
    return ClassNames(Labels(list(values), typed.type), list(ordered))


def _phrase(label: str, description: str) -> str:
    """Write `lost_card` and `LostCard` as words. A name that is only a number says nothing."""
    words = re.sub(r"_+|(?<=[a-z])(?=[A-Z])", " ", label)
    has_letters = any(character.isalpha() for character in label)
    return ": ".join(filter(None, [words * has_letters, description]))


def class_probabilities(texts: Array, names: Array) -> Array:
    """Cluster the texts' embeddings by soft spherical k-means, with a centre tied to each name.

    In each round the classes are also spread among neighbours, so that alike texts get one class.
    The texts are not centered, because that would break up a class that has most of them.
    """
    graph = NeighbourGraph(texts, len(names))
    name_weight = NAME_WEIGHT / len(names) ** 0.5
    names = _unit(names - names.mean(0))
    shares = graph.spread(_shares(texts, names, np.ones(len(names), np.float32)))
    for _ in range(ROUNDS):
        sizes = shares.sum(0) + 1
        centers = _unit(shares.T @ texts / sizes[:, None] + name_weight * names)
        shares = graph.spread(_shares(texts, centers, sizes))
    return shares


def _shares(texts: Array, centers: Array, sizes: Array) -> Array:
    """Return each text's posterior over the classes, whose `sizes` give the prior."""
    logits = INVERSE_TEMPERATURE * texts @ centers.T + PRIOR_POWER * np.log(sizes)
    odds = np.exp((logits - logits.max(1, keepdims=True)).clip(LOWEST_LOGIT))
    shares: Array = odds / odds.sum(1, keepdims=True)
    return shares


def _unit(vectors: Array) -> Array:
    unit: Array = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-6)
    return unit
