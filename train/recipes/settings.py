"""Every setting with its type, default and range, in the groups that a family can take."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from scorer.train.tasks import TASK_NAMES

if TYPE_CHECKING:
    TaskName = str
else:
    TaskName = Literal["auto", *TASK_NAMES]
# networks/blocks.py has the class for each of these names.
AttentionName = Literal["none", "self", "multihead", "both"]
PoolingName = Literal["last", "max", "mean", "attention"]
MAX_LENGTH = 65_535  # Some CUDA kernels fail on longer sequences.


def within(default: Any, low: float, high: float = math.inf) -> Any:
    return field(default=default, metadata={"range": (low, high)})


@dataclass(frozen=True, kw_only=True)
class GeneralSettings:
    """What every family takes. A list gives each text column its own value."""

    task: TaskName = "auto"  # It is settled once the labels have been read.
    ensemble: int = within(1, 1, 100)
    max_length: int | list[int] = within(2**15, 1, MAX_LENGTH)
    loss: Literal["squared_hinge", "cross_entropy", "squared_error"] = "squared_hinge"
    optimizer: Literal["lbfgs", "sdca", "adam", "rmsprop"] = "lbfgs"
    learning_rate: float = within(1.0, 1e-9)
    schedule: Literal["constant", "linear"] = "constant"
    epsilon: float = within(1e-8, 1e-12)
    l2: float = within(1.0, 0)
    batch_size: int = within(0, 0)
    averaging: float = within(0.0, 0)
    epochs: int = within(10, 1)
    patience: int = within(1, 1)
    class_weights: Literal["none", "balanced"] | float | dict[str, float] = "none"
    check_labels: bool = True
    markup: Literal["keep", "strip"] = "keep"
    validation_share: float = within(0.1, 0.001, 0.9)
    refit: bool = True
    seed: int = within(0, 0, 2**31)


@dataclass(frozen=True, kw_only=True)
class VocabularySettings:
    """For a vocabulary that is counted from the training rows."""

    vocabulary_size: int = within(2**18, 3, 2**24 - 1)
    min_count: int = within(2, 1)
    overlap: bool = True


@dataclass(frozen=True, kw_only=True)
class NgramSettings:
    search: bool = True
    max_phrase: int = within(3, 1, 8)  # The most words in a word n-gram.
    max_piece: int = within(5, 1, 8)  # The most characters in a character n-gram.
    piece_weight: float = within(1.0, 0)
    count_power: float = within(0.0, 0, 1)
    lead_words: int = within(0, 0, 2**20)
    concentration: bool = False
    norm: Literal["scaled", "plain"] = "scaled"
    columns: Literal["separate", "shared"] = "separate"
    lead: int = within(70, 0)
    int8_weights: bool = True


@dataclass(frozen=True, kw_only=True)
class WordSettings:
    """How a text becomes a sequence of words."""

    unknown: Literal["keep", "drop"] = "keep"
    truncate: Literal["end", "start"] = "end"
    punctuation: Literal["keep", "split", "delete"] = "keep"
    kept_punctuation: str = ""
    letters_only: bool = False
    remove_urls: bool = False
    stem: bool = False
    sentences: int | list[int] = within(0, 0)
    sentence_length: int = within(20, 1)


@dataclass(frozen=True, kw_only=True)
class SequenceSettings:
    """The blocks that read a text's words in order."""

    cell: Literal["none", "rnn", "lstm", "gru"] = "gru"
    hidden: int = within(64, 1)
    bidirectional: bool = False
    attention: AttentionName = "none"
    attention_size: int = within(32, 1)
    heads: int = within(4, 1)
    pooling: list[PoolingName] = field(default_factory=lambda: ["max"])


@dataclass(frozen=True, kw_only=True)
class ConvolutionSettings:
    """The small network that the cnn recipe adds to the n-grams."""

    filters: int = within(128, 1, 1024)
    kernel_size: int = within(3, 1, 7)
    layers: int = within(1, 1, 6)
    excerpt: int = within(800, 0, 2**20)  # It reads this many bytes of a text. With 0 it reads all.
    skip_above: int = within(0, 0, 2**20)  # If not 0, it skips a text of more bytes than this.
    # Its vocabulary has up to this many words from the texts, and as many from the word vectors.
    network_words: int = within(20_000, 1, 2**20)


@dataclass(frozen=True, kw_only=True)
class LayerSettings:
    """The embedding and the dense layers, which every neural model has."""

    embedding: int = within(64, 1)
    tune_vectors: bool = True
    dense: list[int] = field(default_factory=list, metadata={"range": (1, math.inf)})
    batch_norm: bool = False
    word_dropout: float = within(0.0, 0, 0.95)
    spatial_dropout: float = within(0.0, 0, 0.95)
    input_dropout: float = within(0.0, 0, 0.95)
    adversarial: float = within(0.0, 0)


@dataclass(frozen=True, kw_only=True)
class DropoutSettings:
    dropout: float = within(0.0, 0, 0.95)


@dataclass(frozen=True, kw_only=True)
class PretrainedSettings:
    base: str = ""


@dataclass(frozen=True, kw_only=True)
class EncoderSettings:
    """How a frozen sentence encoder is used. With "auto", its base decides."""

    encoder_weight: float = within(2.0, 1e-3, 1e3)
    encoder_pooling: Literal["auto", "mean", "cls", "max"] = "auto"
    prefix: str = "auto"
