"""The types and ranges that a stored manifest must have. Keys that are not named here are free."""

import sys
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from scorer.errors import require

MAX_CLASSES = 2**15 - 1  # A row's class is an int16.
MAX_STREAMS = 1024
OPTIONAL_PARTS = ("agreement", "architecture", "training", "validation", "probes")

Count = Annotated[int, Meta(ge=0, lt=2**62)]
Positive = Annotated[int, Meta(ge=1, lt=2**62)]
Id = Annotated[int, Meta(ge=0, lt=2**31)]
Size = Annotated[int, Meta(ge=1, le=2**24)]
RunLength = Annotated[int, Meta(ge=1, le=8)]
Share = Annotated[float, Meta(ge=0, le=1)]
Amount = Annotated[float, Meta(ge=0, le=sys.float_info.max)]
Template = list[tuple[Annotated[int, Meta(ge=-2, lt=2**31)], Id]]


class Labels(Struct):
    values: Annotated[list[str | int | float | bool], Meta(min_length=1, max_length=MAX_CLASSES)]
    type: str
    aliases: dict[str, Count] = {}


class Characters(Struct):
    run_starts: str
    run_traits: str
    folded: str
    fold_lengths: str
    fold_points: str


class Language(Struct):
    evidence: str


class Counting(Struct):
    values: Annotated[list[Annotated[int, Meta(ge=1, le=127)]], Meta(min_length=1, max_length=255)]
    lead_words: Annotated[int, Meta(ge=0, le=2**20)]
    lead_uses: Annotated[int, Meta(ge=1, le=255)]


class Ngrams(Struct, tag="ngrams"):
    characters: Characters
    max_phrase: RunLength
    max_piece: RunLength
    lead: Count
    words: str
    phrases: str
    pieces: str
    language: Language | None = None
    counting: Counting | None = None


class Windows(Struct):
    count: Positive
    length: Positive
    abbreviations: list[str]
    collocations: list[tuple[str, str]]
    starters: list[str]
    orthography: dict[str, int]


class Rules(Struct):
    remove_urls: bool
    deleted: str
    dropped: str
    letters_only: bool
    stem: bool
    keep_unknown: bool
    keep_end: bool
    distinct: bool
    windows: Windows | None


class Words(Struct, tag="words"):
    characters: Characters
    rules: Rules
    words: str
    forms: str
    form_ids: str


class Subwords(Struct, tag="subwords"):
    characters: Characters
    definition: str
    size: Size
    unknown_id: Id | None
    templates: tuple[Template, Template]
    keep_end: bool


class Stream(Struct):
    columns: Annotated[list[Count], Meta(min_length=1)]
    encoder: Ngrams | Words | Subwords
    max_length: Size
    pad_id: Id = 0


class Overlap(Struct):
    characters: Characters
    keys: str
    rarity: str


class Tokenizer(Struct):
    streams: Annotated[list[Stream], Meta(min_length=1, max_length=MAX_STREAMS)]
    overlap: Overlap | None
    compared: tuple[Count, Count] = (0, 1)
    embedded: Stream | None = None


class Recipe(Struct):
    model: str
    ensemble: Annotated[int, Meta(ge=1, le=100)]


class Architecture(Struct):
    """A transformer's sizes. The network is given by `config`, or else by the further fields."""

    vocabulary: Size
    positions: Size
    types: Id
    width: Annotated[int, Meta(ge=1, le=2**15)]
    layers: Annotated[int, Meta(ge=0, le=1000)]
    config: dict[str, Any] | UnsetType = UNSET
    pooling: Literal["mean"] | UnsetType = UNSET
    inner: Annotated[int, Meta(ge=1, le=2**17)] | UnsetType = UNSET
    heads: Size | UnsetType = UNSET
    epsilon: Amount | UnsetType = UNSET
    activation: str | UnsetType = UNSET
    head_activation: str | UnsetType | None = UNSET
    skipped_id: Id | UnsetType | None = UNSET

    def __post_init__(self) -> None:
        if self.config is not UNSET:
            require(isinstance(self.config.get("model_type"), str), "config has no model_type")
            return
        for name in ("inner", "heads", "epsilon", "activation", "head_activation", "skipped_id"):
            require(getattr(self, name) is not UNSET, f"{name} is missing")
        require(self.heads and self.width % self.heads == 0, "the heads do not divide the width")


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


class Manifest(Struct):
    format_version: Positive
    labels: Labels
    columns: Annotated[list[str], Meta(min_length=1, max_length=MAX_STREAMS)]
    label_column: str
    tokenizer: Tokenizer
    batch_ids: Size
    prefers_gpu: bool
    recipe: Recipe
    any_column: bool = False
    embeddings: list[str] = []
    precision: Literal["fp32", "fp16", "int8"] = "fp32"
    agreement: Agreement | None = None
    architecture: Architecture | None = None
    training: Training | None = None
    validation: Validation | None = None
    probes: Probes | None = None
    task: str = "single"
    task_settings: TaskSettings = TaskSettings()


def check_types(stored: Any) -> None:
    """Raise a ValueError that names the first field with a wrong type or range."""
    if not isinstance(stored, dict):
        raise ValueError("it is not a JSON object")
    for name in OPTIONAL_PARTS:
        if not isinstance(stored.get(name, {}), dict):
            raise ValueError(f"{name} is not an object")
    # An empty object stands for a part that this model does not have.
    present = stored | {name: stored.get(name) or None for name in OPTIONAL_PARTS}
    try:
        msgspec.convert(present, Manifest)
    except msgspec.ValidationError as error:
        raise ValueError(str(error).replace("`", "").replace("$.", "")) from error
