"""What the teaching options ask for. They are checked before any row is read."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from scorer.errors import UsageError
from scorer.labelled.frames import Data
from scorer.train.data.dataset import Sources
from scorer.train.families import FAMILIES
from scorer.train.recipes.recipe import Recipe, load_settings, make_recipe
from scorer.train.recipes.settings import EncoderSettings, PretrainedSettings

TEACHER_ROWS = 20_000
# These settings describe the encoder that teaches, and those after them hold for both models.
TEACHER_SETTINGS = [
    f.name for group in (PretrainedSettings, EncoderSettings) for f in fields(group)
]
SHARED_SETTINGS = ["seed", "class_weights"]


@dataclass(frozen=True, kw_only=True)
class Teaching:
    unlabelled: Data | None = None
    classes: str | None = None
    teacher: str | None = None
    teacher_rows: int | None = None

    @property
    def is_wanted(self) -> bool:
        return any(given is not None for given in (self.unlabelled, self.classes, self.teacher))

    @property
    def most_rows(self) -> int:
        return self.teacher_rows or TEACHER_ROWS

    def guarding_files(self) -> list[Path]:
        """A student passes on what its teacher knows, so it gets no wider permissions."""
        paths = [Path(name) for name in (self.classes, self.teacher) if name]
        return [path for path in paths if path.is_file()]

    def check(self, sources: Sources) -> None:
        if self.teacher_rows is not None and not self.is_wanted:
            raise UsageError(
                "--teacher-rows needs a teacher; add --unlabelled, --classes or --teacher."
            )
        if self.teacher_rows is not None and self.teacher_rows < 1:
            raise UsageError(f"--teacher-rows must be 1 or more, not {self.teacher_rows}.")
        if "" in (self.classes, self.teacher):
            raise UsageError("The name of a file is empty; check --classes or --teacher.")
        if self.classes and self.teacher:
            raise UsageError("A --teacher brings its own classes; leave out --classes.")
        if self.classes and (sources.label or self.unlabelled is not None):
            raise UsageError(
                "--classes is for text with no labels, given as DATA; leave out --label and "
                "--unlabelled, or else --classes."
            )
        if self.teacher and sources.label and self.unlabelled is None:
            raise UsageError(
                "The --teacher has nothing to label; give it --unlabelled text, or leave out "
                "--label to let it label DATA."
            )
        if self.is_wanted and self.unlabelled is None:
            for name in ("validation", "group", "weight", "label_separator"):
                if getattr(sources, name):
                    raise UsageError(
                        f"--{name.replace('_', '-')} is for labelled rows; leave it out, or give "
                        "those as DATA with --label, and the plain text as --unlabelled."
                    )

    def divided(self, settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the student's settings, and those of the encoder if one teaches."""
        if self.teacher or not self.is_wanted:
            return dict(settings), {}
        names = [name for name in (*TEACHER_SETTINGS, *SHARED_SETTINGS) if name in settings]
        teacher = load_settings("encoder", {name: settings[name] for name in names})
        make_recipe(teacher)
        if self.classes and "encoder_weight" in settings:
            raise UsageError("With --classes the encoder teaches alone; leave out encoder_weight.")
        family = FAMILIES.get(str(settings.get("model")), FAMILIES[Recipe.model])
        others = set(TEACHER_SETTINGS) - family.setting_names
        return {name: value for name, value in settings.items() if name not in others}, teacher
