"""Read and check the settings of a training run. `--help` imports this, so it stays light."""

import difflib
import math
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

from scorer.errors import UsageError, listing
from scorer.train.families import FAMILIES, Family
from scorer.train.recipes.settings import (
    ConvolutionSettings,
    DropoutSettings,
    EncoderSettings,
    GeneralSettings,
    LayerSettings,
    NgramSettings,
    PretrainedSettings,
    SequenceSettings,
    VocabularySettings,
    WordSettings,
)

if TYPE_CHECKING:
    FamilyName = str
else:
    FamilyName = Literal[*FAMILIES]

SHIPPED = Path(__file__).parent
# The optimizer `sdca` takes none of these.
GRADIENT_SETTINGS = ("learning_rate", "schedule", "epsilon", "batch_size", "averaging")
# Changes to a recipe are a mapping, or one or more texts of the form KEY=VALUE.
Overrides = str | Sequence[str] | Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Recipe(
    GeneralSettings,
    DropoutSettings,
    LayerSettings,
    ConvolutionSettings,
    SequenceSettings,
    WordSettings,
    NgramSettings,
    VocabularySettings,
    EncoderSettings,
    PretrainedSettings,
):
    """A value for every setting. `make_recipe` checks them, and applies the family's defaults."""

    model: FamilyName = "linear"

    @property
    def family(self) -> Family:
        return FAMILIES[self.model]

    @property
    def suits_sdca(self) -> bool:
        return self.model == "linear" and self.loss != "cross_entropy" and self.l2 > 0


FIELDS = {item.name: item for item in fields(Recipe)}
NAMES = list(FIELDS)


def applicable(recipe: Recipe) -> dict[str, Any]:
    """Return the settings that the recipe's family takes, with the family's name first."""
    taken = recipe.family.setting_names
    return {name: getattr(recipe, name) for name in ["model", *NAMES] if name in taken}


def of_column(setting: int | list[int], column: int) -> int:
    return setting if isinstance(setting, int) else setting[min(column, len(setting) - 1)]


def shipped_recipes() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.toml"))


def setting_names() -> list[str]:
    return list(NAMES)


def load_settings(name: str, overrides: Overrides = ()) -> dict[str, Any]:
    """Read a shipped recipe or a TOML file, and apply the overrides."""
    path = SHIPPED / f"{name}.toml" if name in shipped_recipes() else Path(name)
    if not path.is_file():
        raise UsageError(
            f"There is no recipe {name!r}; give a TOML file, or use {listing(shipped_recipes())}."
        )
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML in UTF-8 ({error}); repair it.") from None
    return settings | parse_overrides(overrides)


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    if isinstance(overrides, Mapping):
        return {key: _plain(value) for key, value in overrides.items()}
    settings = {}
    for override in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, text = map(str.strip, override.partition("="))
        if not equals:
            raise UsageError(f"--set takes KEY=VALUE, not {override!r}.")
        settings[key] = text.strip("'\"") if key in ("base", "prefix") else _parse_value(text)
    return settings


def make_recipe(settings: Mapping[str, Any]) -> Recipe:
    checked = {key: _checked(key, value) for key, value in settings.items()}
    family = FAMILIES[checked.get("model", Recipe.model)]
    recipe = Recipe(**{**family.defaults, **checked})
    for key, value in checked.items():
        if key not in family.setting_names and value != getattr(Recipe(), key):
            raise UsageError(
                f"The setting {key!r} does nothing in a {recipe.model} model; "
                "leave it out, or choose another --recipe."
            )
    if family.is_pretrained and not (recipe.base or family.word_vectors):
        raise UsageError(f"The {recipe.model} needs a pretrained base; add --set base=HUB_ID.")
    if recipe.optimizer == "lbfgs" and recipe.batch_size:
        raise UsageError("lbfgs needs every row at once; set batch_size=0, or optimizer=adam.")
    if recipe.optimizer == "sdca" and not recipe.suits_sdca:
        raise UsageError(
            "sdca needs a linear model, a squared loss and an l2 above 0; choose another optimizer."
        )
    return recipe


def _checked(key: str, value: Any) -> Any:
    if key not in NAMES:
        close = difflib.get_close_matches(key, NAMES, 1)
        advice = f"did you mean {close[0]!r}?" if close else "docs/training.md lists them."
        raise UsageError(f"There is no setting {key!r}; {advice}")
    item = FIELDS[key]
    if get_origin(item.type) is list and not isinstance(value, list):
        # A list can be typed as one value, or as names joined in the manner of max+mean.
        value = re.findall(r"\w+", value) if isinstance(value, str) else [value]
    if not _fits(value, item.type) or (value == [] and key != "dense"):
        raise UsageError(f"The setting {key!r} takes {_describe(item.type)}, not {value!r}.")
    if "range" in item.metadata:
        low, high = item.metadata["range"]
        if not all(low <= v <= high for v in (value if isinstance(value, list) else [value])):
            bounds = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            raise UsageError(f"The setting {key!r} must be {bounds}, not {value}.")
    return value


def _plain(value: Any) -> Any:
    """Turn a Python caller's value into what TOML would give. A grid search gives NumPy's types."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _parse_value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except ValueError:
        return {"True": True, "False": False}.get(text, _number_or_text(text))


def _number_or_text(text: str) -> float | str:
    try:
        return float(text)  # TOML does not accept a number such as .5.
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
