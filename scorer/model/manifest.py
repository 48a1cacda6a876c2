"""Everything besides the graph that scoring needs. docs/model-file.md specifies it."""

from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any, Self

import msgspec

from scorer.compute.arrays import from_strings
from scorer.errors import require
from scorer.model.labels import Labels
from scorer.model.schema import Agreement, Probes, Recipe, TaskSettings, Training, check_types
from scorer.model.tasks import TASKS, USUAL_TASK
from scorer.model.tasks.task import Task
from scorer.tables.columns import TextColumns
from scorer.text.inputs import Inputs
from scorer.text.tokenizer import Tokenizer

FORMAT_VERSION = 2  # This is the newest format that can be read.
USUAL_HEAD_WIDTH = 64


@dataclass(frozen=True)
class Manifest:
    """The description of a model that is stored in its file.

    The fields that are dicts may hold any further keys. Scoring reads them only through the typed
    properties below.
    """

    labels: Labels
    columns: list[str]  # These are the text columns that the model was trained on.
    label_column: str
    tokenizer: Tokenizer
    batch_ids: int  # A CPU is fastest with about this many ids in one call.
    prefers_gpu: bool
    # If a file lacks the model's text column, this lets the model read its only text column.
    any_column: bool = False
    # These are the names, in the graph, of each stream's table of word vectors.
    embeddings: list[str] = field(default_factory=list)
    precision: str = "fp32"
    # This records how closely a lower precision matched fp32 at export.
    agreement: dict[str, Any] = field(default_factory=dict)
    # This gives the sizes of a transformer or a sentence encoder. Other models have none.
    architecture: dict[str, Any] = field(default_factory=dict)
    recipe: dict[str, Any] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)
    validation: dict[str, Any] = field(default_factory=dict)
    probes: dict[str, Any] = field(default_factory=dict)
    task: str = USUAL_TASK
    task_settings: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def scoring_task(self) -> Task:
        return TASKS[self.task](self.labels, msgspec.convert(self.task_settings, TaskSettings))

    @cached_property
    def ensemble(self) -> int:
        """How many networks the graph averages."""
        return msgspec.convert(self.recipe, Recipe).ensemble

    @cached_property
    def statistics(self) -> Training | None:
        """What is known of the training rows. An imported model has none."""
        return msgspec.convert(self.training, Training) if self.training else None

    @cached_property
    def expected(self) -> Probes:
        """The texts that a model file is tried on, with the ids and results that they must give."""
        return msgspec.convert(self.probes, Probes)

    @property
    def max_difference(self) -> float:
        """The largest difference from fp32's probabilities that was measured at export."""
        return msgspec.convert(self.agreement, Agreement).max_difference if self.agreement else 0.0

    @property
    def widths(self) -> set[int]:
        """How many texts a row may have. An imported model may take one, and also two."""
        return {len(self.columns), 1 + max(max(s.columns) for s in self.tokenizer.streams)}

    @cached_property
    def text_columns(self) -> TextColumns:
        return TextColumns(self.columns, self.widths, self.any_column)

    @property
    def cpu_only(self) -> bool:
        return self.precision == "int8"

    @property
    def heavy(self) -> bool:
        """Whether the graph takes much longer than the tokenizer."""
        return self.prefers_gpu or self.cpu_only

    @property
    def attention_heads(self) -> int:
        """How many matrices of length x length the graph holds for a row at once, at most."""
        if not self.architecture:
            return 3 if self.recipe.get("attention") in ("self", "both") else 0
        sizes = self.architecture.get("config", self.architecture)
        for name in ("heads", "num_attention_heads", "n_heads"):
            if isinstance(sizes.get(name), int) and sizes[name] > 0:
                return int(sizes[name])
        return max(1, int(self.architecture["width"]) // USUAL_HEAD_WIDTH)

    @property
    def format_version(self) -> int:
        """The oldest format that holds this model's meaning, so that older releases can use it."""
        network = 2 if self.architecture.keys() & {"config", "pooling"} else 1
        return max(network, self.tokenizer.format_version, TASKS[self.task].format_version)

    def to_json(self) -> dict[str, Any]:
        stored = {item.name: getattr(self, item.name) for item in fields(self)}
        stored["labels"] = asdict(self.labels)
        stored["tokenizer"] = self.tokenizer.to_json()
        if self.task == USUAL_TASK:
            del stored["task"]
            if not self.task_settings:
                del stored["task_settings"]
        return {"format_version": self.format_version, **stored}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Read a manifest, or raise a ValueError that says what is wrong with it.

        Kernels check no bounds, so nothing that they depend on is taken on trust.
        """
        check_types(stored)
        values = {item.name: stored[item.name] for item in fields(cls) if item.name in stored}
        try:
            values["labels"] = Labels.from_json(stored["labels"])
            values["tokenizer"] = Tokenizer.from_json(stored["tokenizer"])
        except TypeError as error:
            raise ValueError("the labels or the tokenizer have an unknown key") from error
        manifest = cls(**values)
        require(manifest.task in TASKS, f"there is no task {manifest.task!r}")
        is_new_enough = stored["format_version"] >= TASKS[manifest.task].format_version
        require(is_new_enough, "the task needs a newer format_version")
        manifest._check_consistency()
        if not manifest.probes:
            # A vocabulary is checked on its first use. A model file's probes do that at load,
            # but a checkpoint has none.
            Inputs(manifest.tokenizer, [from_strings(["a"])] * len(manifest.columns))
        return manifest

    def _check_consistency(self) -> None:
        self.tokenizer.check_columns(len(self.columns))
        self.scoring_task.check_settings()
        streams, classes = self.tokenizer.streams, len(self.labels)
        require(len(self.embeddings) in (0, len(streams)), "embeddings does not match the streams")
        if self.statistics:
            counted = len(self.statistics.class_rows)
            require(counted == classes, "training.class_rows does not match the labels")
        if self.architecture:
            subwords = self.tokenizer.embedded or streams[0]
            fits = subwords.max_length <= self.architecture["positions"]
            require(fits, "max_length is more than the model has positions for")
        if self.probes:
            texts, expected = self.expected.texts, self.expected.probabilities
            require(len(texts) in self.widths, "probes.texts does not match the text columns")
            require({len(t) for t in texts} == {len(expected)}, "the probes differ in length")
            require({len(p) for p in expected} == {classes}, "the probes do not match the labels")
