"""The sections of a manifest that are JSON objects, with the keys that score reads from them.

A section may hold further keys, which `Manifest` keeps as they are.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from scorer.compute.stored import Amount, Count, Id, Positive, Share, Size, checked
from scorer.errors import require


class StoredRecipe(Struct):
    model: str
    ensemble: Annotated[int, Meta(ge=1, le=100)]


class DenseLayer(Struct):
    width: Annotated[int, Meta(ge=1, le=2**15)]  # The width of its output.
    activation: str


class Architecture(Struct, kw_only=True, omit_defaults=True):
    """What every transformer has. Its layers are described by `config`, or as in `BertSizes`."""

    vocabulary: Positive
    positions: Size
    types: Id
    width: Annotated[int, Meta(ge=1, le=2**15)]
    layers: Annotated[int, Meta(ge=0, le=1000)]
    config: dict[str, Any] | None = None  # A configuration of the `transformers` library.
    pooling: Literal["mean"] | None = None  # The head reads the mean of the token states.
    # A sentence encoder does not pool this many leading tokens, which are its prompt.
    unpooled_tokens: Id = 0
    # A sentence encoder applies these layers after pooling, and keeps `kept_width` of the result.
    dense: Annotated[list[DenseLayer], Meta(max_length=8)] = []
    kept_width: Size | None = None

    def __post_init__(self) -> None:
        if self.config is not None:
            require(isinstance(self.config.get("model_type"), str), "config has no model_type")

    @property
    def format_version(self) -> int:
        if self.unpooled_tokens or self.dense or self.kept_width:
            return 3
        return 2 if self.config or self.pooling else 1


class BertSizes(Architecture, kw_only=True):
    """BERT or a close relative, which runs as score's own network."""

    inner: Annotated[int, Meta(ge=1, le=2**17)]
    heads: Size
    epsilon: Amount
    activation: str
    head_activation: str
    # RoBERTa numbers its positions from after this padding id, and does not count tokens with it.
    skipped_id: Id | None

    def __post_init__(self) -> None:
        require(self.width % self.heads == 0, "the heads do not divide the width")


def read_architecture(stored: dict[str, Any]) -> Architecture:
    architecture: Architecture = checked(
        stored, Architecture if stored.get("config") else BertSizes
    )
    return architecture


class Epoch(Struct):
    training_loss: float
    validation_loss: float
    # Each task has one of these.
    validation_accuracy: float | None = None
    validation_micro_f1: float | None = None
    validation_pearson: float | None = None


class Training(Struct):
    rows: Count
    class_rows: list[Count]
    mean_words: Annotated[float, Meta(ge=0, le=2**24)]
    unknown_word_rate: Amount
    best_epoch: Count
    history: Annotated[list[Epoch], Meta(min_length=1)]


class Validation(Struct):
    rows: Count
    accuracy: float | None = None
    macro_f1: float | None = None
    micro_f1: float | None = None
    pearson: float | None = None
    spearman: float | None = None
    mae: float | None = None
    rmse: float | None = None
    teacher_agreement: float | None = None
    roc_auc: float | None = None
    pr_auc: float | None = None
    calibration_error: float | None = None
    intervals: dict[str, tuple[float, float]] = {}
    folds: Positive = 1
    weighted: bool = False


class Agreement(Struct):
    rows: Count
    generated: bool
    same_label: Share
    mean_difference: Amount
    max_difference: Amount


class TaskSettings(Struct, frozen=True):
    # These belong to a multi-label model.
    thresholds: list[Share] = []
    label_rates: list[Share] = []  # The share of the validation rows that were given each label.
    rated_rows: Positive = 1
    label_columns: list[str] = []  # The training file had a column of 0 and 1 for each label.
    label_separator: Annotated[str, Meta(min_length=1)] | None = None
    # A regression's prediction is the graph's output times the scale, plus the offset.
    offset: Annotated[float, Meta(ge=-1e200, le=1e200)] = 0.0
    scale: Annotated[float, Meta(gt=0, le=1e200)] = 1.0
    # The mean standard score that a regression predicted for the validation rows.
    mean_score: Annotated[float, Meta(ge=-1e30, le=1e30)] | None = None


class Probes(Struct):
    texts: Annotated[list[Annotated[list[str], Meta(min_length=1)]], Meta(min_length=1)]
    inputs: dict[str, list[float | list[float]]]
    probabilities: list[list[float]]
