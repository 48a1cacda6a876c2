"""The options of `score train`, and those that it shares with `score audit` and `score export`.

Each class checks what it can as it is made, which is before PyTorch is imported.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Self, TypeAlias

from scorer.compute.parallel import check_threads
from scorer.errors import UsageError, listing
from scorer.labelled.frames import Data, as_data
from scorer.model.sessions import check_device_name
from scorer.tables.reader import ReadOptions
from scorer.train.data.dataset import Sources
from scorer.train.recipes.idle import Circumstances, warn_of_idle_settings
from scorer.train.recipes.recipe import Overrides, load_settings, make_recipe, shipped_recipes
from scorer.train.tasks import TASKS
from scorer.train.teaching.plan import Teaching

PathLike: TypeAlias = str | os.PathLike[str]
PRECISIONS = ("fp32", "fp16", "int8")
MIN_AGREEMENT = 0.98
LISTS_OF_NAMES = ("text", "label", "labels", "vectors")


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """How the inputs are read, and whether the output may replace a file."""

    reading: ReadOptions = field(default_factory=ReadOptions)
    overwrite: bool = False

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Take the fields of `ReadOptions` in place of `reading`. None stands for a default."""
        given = {name: value for name, value in keywords.items() if value is not None}
        reading = {f.name: given.pop(f.name) for f in fields(ReadOptions) if f.name in given}
        for name in given.keys() & LISTS_OF_NAMES:
            given[name] = _names(given[name])
        return cls(**given, reading=ReadOptions(**reading))


@dataclass(frozen=True, kw_only=True)
class Precision:
    """The precision to export in, and how far it may depart from fp32."""

    precision: str = "fp32"
    min_agreement: float | None = None

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise UsageError(f"--precision takes {listing(PRECISIONS)}, not {self.precision!r}.")
        if not 0 <= self.agreement_floor <= 1:
            raise UsageError(
                f"--min-agreement takes a share from 0 to 1, not {self.min_agreement}."
            )
        if self.min_agreement is not None and self.precision == "fp32":
            raise UsageError(
                "--min-agreement compares a lower precision with fp32; add --precision, or leave "
                "it out."
            )

    @property
    def agreement_floor(self) -> float:
        return MIN_AGREEMENT if self.min_agreement is None else self.min_agreement


@dataclass(frozen=True, kw_only=True)
class LearningOptions(FileOptions):
    """The labelled columns, and how to learn from them."""

    text: Sequence[str] = ()
    label: Sequence[str] = ()
    label_separator: str | None = None
    task: str | None = None
    settings: Overrides = ()
    threads: int | None = None

    def __post_init__(self) -> None:
        check_threads(self.threads)
        if self.task is not None and self.task not in TASKS:
            raise UsageError(f"--task takes {listing(TASKS)}, not {self.task!r}.")

    def settings_of(self, recipe: str) -> dict[str, Any]:
        """Return a recipe's settings, as these options change them."""
        settings = load_settings(recipe, self.settings)
        if self.task is None:
            return settings
        if settings.get("task", "auto") not in ("auto", self.task):
            raise UsageError("--task and the setting `task` disagree; give only one of them.")
        return settings | {"task": self.task}

    def sources_of(self, data: Data, **others: Any) -> Sources:
        """`others` are further fields of `Sources`."""
        return Sources(
            data=data,
            text=self.text,
            label=self.label,
            label_separator=self.label_separator,
            reading=self.reading,
            **others,
        )


@dataclass(frozen=True, kw_only=True)
class TrainOptions(LearningOptions, Precision):
    """The options of `score train`. docs/training.md describes them."""

    recipe: PathLike = "default"
    validation: Any = None  # Like the data, it is a table or the names of files.
    unlabelled: Any = None  # So is this.
    classes: PathLike | None = None
    teacher: PathLike | None = None
    teacher_rows: int | None = None
    group: str | None = None
    weight: str | None = None
    vectors: Sequence[str] = ()
    device: str = "auto"

    def __post_init__(self) -> None:
        LearningOptions.__post_init__(self)
        Precision.__post_init__(self)
        check_device_name(self.device)
        if self.validation is not None and self.group:
            raise UsageError("--group shapes a split, and --validation replaces it; give only one.")
        self._check_recipe()

    def _check_recipe(self) -> None:
        """With a teacher, the recipe is the student's."""
        settings, _ = self.teaching.divided(self.all_settings)
        recipe = make_recipe(settings)
        recipe.family.check_precision(recipe.model, self.precision)
        if self.vectors and not recipe.family.word_vectors:
            raise UsageError(
                f"A {recipe.model} model has no use for --vectors; choose another --recipe."
            )
        circumstances = Circumstances(
            columns=len(self.text),
            has_vectors=bool(self.vectors),
            has_validation=self.validation is not None,
        )
        own = [name for name in self.own_settings if name in settings]
        warn_of_idle_settings(own, recipe, circumstances)

    @cached_property
    def all_settings(self) -> dict[str, Any]:
        return self.settings_of(os.fspath(self.recipe))

    @cached_property
    def own_settings(self) -> dict[str, Any]:
        """The settings that are the user's own, and not a shipped recipe's."""
        is_shipped = os.fspath(self.recipe) in shipped_recipes()
        return self.settings_of("default") if is_shipped else self.all_settings

    @cached_property
    def teaching(self) -> Teaching:
        return Teaching(
            unlabelled=None if self.unlabelled is None else as_data(self.unlabelled),
            classes=None if self.classes is None else os.fspath(self.classes),
            teacher=None if self.teacher is None else os.fspath(self.teacher),
            teacher_rows=self.teacher_rows,
        )

    def training_sources(self, data: Any) -> Sources:
        return self.sources_of(
            as_data(data),
            vectors=self.vectors,
            validation=None if self.validation is None else as_data(self.validation),
            group=self.group,
            weight=self.weight,
        )


def _names(value: Any) -> list[str]:
    """Take one name as a list of one. A frame's columns may have numbers for names."""
    is_one = isinstance(value, str) or not isinstance(value, Iterable)
    return [str(name) for name in ([value] if is_one else value)]
