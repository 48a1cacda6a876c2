"""The options of `score train` and `score audit`, and those that they share with `score export`.

Each class checks what it can as it is made. Nothing here imports PyTorch, so a mistake is refused
at once.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeAlias

from scorer.compute.parallel import check_threads
from scorer.errors import UsageError, listing
from scorer.labelled.frames import as_data
from scorer.model.sessions import check_device_name
from scorer.tables.reader import ReadOptions
from scorer.train.families import FAMILIES
from scorer.train.recipes.idle import warn_of_idle_settings
from scorer.train.recipes.recipe import (
    Overrides,
    Recipe,
    load_settings,
    make_recipe,
    shipped_recipes,
)
from scorer.train.recipes.settings import EncoderSettings, PretrainedSettings
from scorer.train.tasks import TASK_NAMES

PathLike: TypeAlias = str | os.PathLike[str]
PRECISIONS = ("fp32", "fp16", "int8")
MIN_AGREEMENT = 0.98
LISTS_OF_NAMES = ("text", "label", "labels", "vectors")
DATA_SETS = ("validation", "unlabelled")
TEACHER_ROWS = 20_000
# When a sentence encoder teaches, these settings describe it and not the student.
TEACHER_SETTINGS = [item.name for item in fields(PretrainedSettings) + fields(EncoderSettings)]
SHARED_SETTINGS = ["seed", "class_weights"]  # These hold for the teacher and the student.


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
        for name in given.keys() & DATA_SETS & {item.name for item in fields(cls)}:
            given[name] = as_data(given[name])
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
        if self.task is not None and self.task not in TASK_NAMES:
            raise UsageError(f"--task takes {listing(TASK_NAMES)}, not {self.task!r}.")

    def settings_of(self, recipe: str) -> dict[str, Any]:
        """Return a recipe's settings, as these options change them."""
        settings = load_settings(recipe, self.settings)
        if self.task is None:
            return settings
        if settings.get("task", "auto") not in ("auto", self.task):
            raise UsageError("--task and the setting `task` disagree; give only one of them.")
        return settings | {"task": self.task}


@dataclass(frozen=True, kw_only=True)
class AuditOptions(LearningOptions):
    """The options of `score audit`."""

    prefix: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        settings = self.model_settings
        if settings["model"] == "cnn":
            raise UsageError("An audit cannot use a cnn model; leave out the setting `model`.")
        warn_of_idle_settings(settings, make_recipe(settings), columns=len(self.text))

    @cached_property
    def model_settings(self) -> dict[str, Any]:
        return self.settings_of("default")


@dataclass(frozen=True, kw_only=True)
class TrainOptions(LearningOptions, Precision):
    """The options of `score train`."""

    recipe: PathLike = "default"
    # Like the data, each of these two is a table or the names of files.
    validation: Any = None
    unlabelled: Any = None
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
        for name in ("recipe", "classes", "teacher"):
            if not isinstance(value := getattr(self, name), str | os.PathLike | None):
                raise UsageError(
                    f"--{name} takes the name of a file, not a {type(value).__name__}; save it "
                    "to a file first."
                )
        if self.validation is not None and self.group:
            raise UsageError("--group shapes a split, and --validation replaces it; give only one.")
        self._check_teacher()
        self._check_recipe()

    @property
    def has_teacher(self) -> bool:
        return any(given is not None for given in (self.unlabelled, self.classes, self.teacher))

    @property
    def encoder_teaches(self) -> bool:
        return self.has_teacher and self.teacher is None

    @property
    def most_teacher_rows(self) -> int:
        return self.teacher_rows or TEACHER_ROWS

    @property
    def teacher_files(self) -> list[Path]:
        paths = [Path(name) for name in (self.classes, self.teacher) if name]
        return [path for path in paths if path.is_file()]

    @cached_property
    def all_settings(self) -> dict[str, Any]:
        return self.settings_of(os.fspath(self.recipe))

    @cached_property
    def own_settings(self) -> dict[str, Any]:
        """The settings that are the user's own, and not a shipped recipe's."""
        is_shipped = os.fspath(self.recipe) in shipped_recipes()
        return self.settings_of("default") if is_shipped else self.all_settings

    @cached_property
    def model_settings(self) -> dict[str, Any]:
        """The settings of the model that is written, which with a teacher is the student."""
        settings = self.all_settings
        if not self.encoder_teaches:
            return settings
        family = FAMILIES.get(str(settings.get("model")), FAMILIES[Recipe.model])
        only_for_teacher = set(TEACHER_SETTINGS) - family.setting_names
        return {name: value for name, value in settings.items() if name not in only_for_teacher}

    @cached_property
    def teacher_settings(self) -> dict[str, Any]:
        """The settings of a sentence encoder that teaches."""
        names = [name for name in TEACHER_SETTINGS + SHARED_SETTINGS if name in self.all_settings]
        return load_settings("encoder", {name: self.all_settings[name] for name in names})

    def _check_teacher(self) -> None:
        if self.teacher_rows is not None and not self.has_teacher:
            raise UsageError(
                "--teacher-rows needs a teacher; add --unlabelled, --classes or --teacher."
            )
        if self.teacher_rows is not None and self.teacher_rows < 1:
            raise UsageError(f"--teacher-rows must be 1 or more, not {self.teacher_rows}.")
        if "" in (self.classes, self.teacher):
            raise UsageError("The name of a file is empty; check --classes or --teacher.")
        if self.classes and self.teacher:
            raise UsageError("A --teacher brings its own classes; leave out --classes.")
        if self.classes and (self.label or self.unlabelled is not None):
            raise UsageError(
                "--classes is for text with no labels, given as DATA; leave out --label and "
                "--unlabelled, or else --classes."
            )
        if self.classes and not self.text:
            raise UsageError("Name the text column with --text.")
        if self.classes and "encoder_weight" in self.all_settings:
            raise UsageError("With --classes the encoder teaches alone; leave out encoder_weight.")
        if self.teacher and self.label and self.unlabelled is None:
            raise UsageError(
                "The --teacher has nothing to label; give it --unlabelled text, or leave out "
                "--label to let it label DATA."
            )
        if self.has_teacher and self.unlabelled is None:
            for name in ("validation", "group", "weight", "label_separator"):
                if getattr(self, name):
                    raise UsageError(
                        f"--{name.replace('_', '-')} is for labelled rows; leave it out, or give "
                        "those as DATA with --label, and the plain text as --unlabelled."
                    )

    def _check_recipe(self) -> None:
        if self.encoder_teaches:
            make_recipe(self.teacher_settings)
        recipe = make_recipe(self.model_settings)
        recipe.family.check_precision(recipe.model, self.precision)
        if self.vectors and not recipe.family.word_vectors:
            raise UsageError(
                f"A {recipe.model} model has no use for --vectors; choose another --recipe."
            )
        if recipe.model == "cnn" and not (recipe.base or self.vectors):
            raise UsageError("A cnn model needs word vectors; add --set base=HUB_ID, or --vectors.")
        warn_of_idle_settings(
            [name for name in self.own_settings if name in self.model_settings],
            recipe,
            columns=len(self.text),
            has_vectors=bool(self.vectors),
            has_validation=self.validation is not None,
            encoder_teaches=self.encoder_teaches,
        )


def _names(value: Any) -> list[str]:
    """Take one name as a list of one. A frame's columns may have numbers for names."""
    is_one = isinstance(value, str) or not isinstance(value, Iterable)
    return [str(name) for name in ([value] if is_one else value)]
