"""The settings of a training run. docs/training.md describes each."""

import difflib
import math
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from scorer.errors import UsageError, listing

SHIPPED = Path(__file__).parent / "recipes"


def within(default: Any, low: float, high: float = math.inf) -> Any:
    return field(default=default, metadata={"range": (low, high)})


@dataclass(frozen=True, kw_only=True)
class Recipe:
    model: Literal["linear"] = "linear"

    vocabulary_size: int = within(2**18, 3, 2**24 - 1)
    min_count: int = within(2, 1)
    max_length: int = within(2**15, 1, 65_535)  # some CUDA kernels cannot launch for more
    max_phrase: int = within(3, 1, 8)
    max_piece: int = within(5, 1, 8)
    piece_weight: float = within(1.0, 0)

    loss: Literal["squared_hinge", "cross_entropy"] = "squared_hinge"
    optimizer: Literal["lbfgs", "adam", "rmsprop"] = "lbfgs"
    learning_rate: float = within(1.0, 1e-9)
    l2: float = within(1.0, 0)
    batch_size: int = within(0, 0)
    epochs: int = within(10, 1)
    patience: int = within(1, 1)
    class_weights: Literal["none", "balanced"] | dict[str, float] = "none"
    validation_share: float = within(0.1, 0.001, 0.9)
    refit: bool = True
    seed: int = within(0, 0, 2**32 - 1)


def shipped_recipes() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.toml"))


def load_recipe(name: str, overrides: Sequence[str] = ()) -> Recipe:
    """Read a shipped recipe or a TOML file, and apply KEY=VALUE overrides."""
    path = SHIPPED / f"{name}.toml" if name in shipped_recipes() else Path(name)
    if not path.is_file():
        raise UsageError(
            f"There is no recipe {name!r}; give a TOML file, or use {listing(shipped_recipes())}."
        )
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML in UTF-8 ({error}); repair it.") from None
    for override in overrides:
        key, equals, text = map(str.strip, override.partition("="))
        if not equals:
            raise UsageError(f"--set takes KEY=VALUE, not {override!r}.")
        settings[key] = _parse_value(text)
    return make_recipe(settings)


def make_recipe(settings: dict[str, Any]) -> Recipe:
    known = {item.name: item for item in fields(Recipe)}
    for key, value in settings.items():
        if key not in known:
            close = difflib.get_close_matches(key, known, 1)
            advice = f"did you mean {close[0]!r}?" if close else f"use {listing(known, 99)}."
            raise UsageError(f"There is no setting {key!r}; {advice}")
        kind, (low, high) = known[key].type, known[key].metadata.get("range", (None, None))
        if not _fits(value, kind):
            raise UsageError(f"The setting {key!r} takes {_describe(kind)}, not {value!r}.")
        if low is not None and not low <= value <= high:
            bounds = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            raise UsageError(f"The setting {key!r} must be {bounds}, not {value}.")
    recipe = replace(Recipe(), **settings)
    if recipe.optimizer == "lbfgs" and recipe.batch_size:
        raise UsageError("lbfgs needs every row at once; set batch_size=0, or optimizer=adam.")
    return recipe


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
    if get_args(kind):
        return ", or ".join(map(_describe, get_args(kind)))
    return {int: "a whole number", float: "a number", bool: "true or false", str: "text"}[kind]
