"""The settings of a training run. docs/training.md describes each."""

import difflib
import math
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from scorer.errors import UsageError, listing

SHIPPED = Path(__file__).parent


def within(default: Any, low: float, high: float = math.inf) -> Any:
    return field(default=default, metadata={"range": (low, high)})


@dataclass(frozen=True, kw_only=True)
class Recipe:
    model: Literal["linear", "multihot", "sequence", "transformer"] = "linear"
    ensemble: int = within(1, 1, 100)
    base: str = ""

    # Text. A list gives the two columns of a pair a value each.
    vocabulary_size: int = within(2**18, 3, 2**24 - 1)
    min_count: int = within(2, 1)
    max_length: int | list[int] = within(2**15, 1, 65_535)  # some CUDA kernels fail on more
    overlap: bool = True

    # The linear model.
    max_phrase: int = within(3, 1, 8)
    max_piece: int = within(5, 1, 8)
    piece_weight: float = within(1.0, 0)
    lead: int = within(70, 0)

    # Text, for the neural models.
    unknown: Literal["keep", "drop"] = "keep"
    truncate: Literal["end", "start"] = "end"
    punctuation: Literal["keep", "split", "delete"] = "keep"
    kept_punctuation: str = ""
    letters_only: bool = False
    remove_urls: bool = False
    stem: bool = False
    sentences: int | list[int] = within(0, 0)
    sentence_length: int = within(20, 1)

    # The neural models.
    embedding: int = within(64, 1)
    tune_vectors: bool = True
    cell: Literal["none", "rnn", "lstm", "gru"] = "gru"
    hidden: int = within(64, 1)
    bidirectional: bool = False
    attention: Literal["none", "self", "multihead", "both"] = "none"
    attention_size: int = within(32, 1)
    heads: int = within(4, 1)
    pooling: list[Literal["last", "max", "mean", "attention"]] = field(
        default_factory=lambda: ["max"]
    )
    dense: list[int] = field(default_factory=list, metadata={"range": (1, math.inf)})
    batch_norm: bool = False
    dropout: float = within(0.0, 0, 0.95)
    word_dropout: float = within(0.0, 0, 0.95)
    spatial_dropout: float = within(0.0, 0, 0.95)
    input_dropout: float = within(0.0, 0, 0.95)
    adversarial: float = within(0.0, 0)

    # Training.
    loss: Literal["squared_hinge", "cross_entropy"] = "squared_hinge"
    optimizer: Literal["lbfgs", "adam", "rmsprop"] = "lbfgs"
    learning_rate: float = within(1.0, 1e-9)
    schedule: Literal["constant", "linear"] = "constant"
    epsilon: float = within(1e-8, 1e-12)
    l2: float = within(1.0, 0)
    batch_size: int = within(0, 0)
    averaging: float = within(0.0, 0)
    epochs: int = within(10, 1)
    patience: int = within(1, 1)
    class_weights: Literal["none", "balanced"] | float | dict[str, float] = "none"
    validation_share: float = within(0.1, 0.001, 0.9)
    refit: bool = True
    seed: int = within(0, 0, 2**31)


# A neural model's defaults, where they differ from the linear model's.
NEURAL: dict[str, Any] = {
    "loss": "cross_entropy",
    "optimizer": "adam",
    "learning_rate": 0.003,
    "l2": 0.0,
    "batch_size": 64,
    "averaging": 0.5,
    "patience": 2,
    "refit": False,
    "max_length": 500,
}
TRANSFORMER = NEURAL | {
    "learning_rate": 0.0,  # see RATE_BY_WIDTH
    "schedule": "linear",
    "batch_size": 32,
    "averaging": 0.0,
    "dropout": 0.1,
    "epochs": 3,
    "max_length": 512,
}
RATE_BY_WIDTH = 0.0384  # over its width: a wider transformer needs smaller steps
NAMES = [item.name for item in fields(Recipe)]
LINEAR_ONLY = NAMES[NAMES.index("max_phrase") : NAMES.index("unknown")]
NEURAL_ONLY = NAMES[NAMES.index("unknown") : NAMES.index("loss")]


def applicable(recipe: Recipe) -> dict[str, Any]:
    """Return the settings that have an effect on the recipe's kind of model."""
    idle = {"base", *(NEURAL_ONLY if recipe.model == "linear" else LINEAR_ONLY)}
    if recipe.model == "transformer":
        idle = {"vocabulary_size", "min_count", "overlap", *LINEAR_ONLY, *NEURAL_ONLY} - {"dropout"}
    return {name: getattr(recipe, name) for name in NAMES if name not in idle}


def of_column(setting: int | list[int], column: int) -> int:
    return setting if isinstance(setting, int) else setting[min(column, len(setting) - 1)]


def shipped_recipes() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.toml"))


def setting_names() -> list[str]:
    return list(NAMES)


def load_recipe(name: str, overrides: Sequence[str] | Mapping[str, Any] = ()) -> Recipe:
    """Read a shipped recipe or a TOML file, and apply a mapping or KEY=VALUE overrides."""
    path = SHIPPED / f"{name}.toml" if name in shipped_recipes() else Path(name)
    if not path.is_file():
        raise UsageError(
            f"There is no recipe {name!r}; give a TOML file, or use {listing(shipped_recipes())}."
        )
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML in UTF-8 ({error}); repair it.") from None
    if isinstance(overrides, Mapping):
        return make_recipe(settings | dict(overrides))
    for override in overrides:
        key, equals, text = map(str.strip, override.partition("="))
        if not equals:
            raise UsageError(f"--set takes KEY=VALUE, not {override!r}.")
        settings[key] = text.strip("'\"") if key == "base" else _parse_value(text)
    return make_recipe(settings)


def make_recipe(settings: dict[str, Any]) -> Recipe:
    checked = {key: _checked(key, value) for key, value in settings.items()}
    defaults = {"linear": {}, "transformer": TRANSFORMER}.get(
        checked.get("model", "linear"), NEURAL
    )
    recipe = replace(Recipe(), **defaults | checked)
    for key in checked:
        if key not in applicable(recipe) and checked[key] != getattr(Recipe(), key):
            raise UsageError(
                f"The setting {key!r} does nothing in a {recipe.model} model; "
                "leave it out, or choose another --recipe."
            )
    if recipe.model == "transformer" and not recipe.base:
        raise UsageError("A transformer starts from a pretrained one; add --set base=HUB_ID.")
    if recipe.optimizer == "lbfgs" and recipe.batch_size:
        raise UsageError("lbfgs needs every row at once; set batch_size=0, or optimizer=adam.")
    return recipe


def _checked(key: str, value: Any) -> Any:
    if key not in NAMES:
        close = difflib.get_close_matches(key, NAMES, 1)
        advice = f"did you mean {close[0]!r}?" if close else "docs/training.md lists them."
        raise UsageError(f"There is no setting {key!r}; {advice}")
    item = fields(Recipe)[NAMES.index(key)]
    if get_origin(item.type) is list and not isinstance(value, list):
        value = re.findall(r"\w+", value) if isinstance(value, str) else [value]  # max+mean
    if not _fits(value, item.type) or (value == [] and key != "dense"):
        raise UsageError(f"The setting {key!r} takes {_describe(item.type)}, not {value!r}.")
    if "range" in item.metadata:
        low, high = item.metadata["range"]
        if not all(low <= v <= high for v in (value if isinstance(value, list) else [value])):
            bounds = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            raise UsageError(f"The setting {key!r} must be {bounds}, not {value}.")
    return value


def _parse_value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except ValueError:
        return {"True": True, "False": False}.get(text, _number_or_text(text))


def _number_or_text(text: str) -> float | str:
    try:
        return float(text)  # TOML has no .5
    except ValueError:
        return text


def _fits(value: Any, kind: Any) -> bool:
    if get_origin(kind) is Literal:
        return value in get_args(kind)
    if get_origin(kind) is dict:
        return isinstance(value, dict) and all(_fits(v, float) and v > 0 for v in value.values())
    if get_origin(kind) is list:
        return isinstance(value, list) and all(_fits(v, get_args(kind)[0]) for v in value)
    if get_args(kind):
        return any(_fits(value, option) for option in get_args(kind))
    if kind is float:
        return type(value) in (int, float) and math.isfinite(value)
    return type(value) is kind


def _describe(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return " or ".join(get_args(kind))
    if get_origin(kind) is dict:
        return "a table of positive numbers, such as {spam=5}"
    if get_origin(kind) is list:
        return f"a list in which each is {_describe(get_args(kind)[0])}"
    if get_args(kind):
        return ", or ".join(map(_describe, get_args(kind)))
    return {int: "a whole number", float: "a number", bool: "true or false", str: "text"}[kind]
