"""Everything besides the graph that scoring needs. docs/model-file.md specifies it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property, partial
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta

from scorer.compute.arrays import from_strings
from scorer.compute.stored import Size, checked, read_record
from scorer.errors import require
from scorer.model.labels import Labels
from scorer.model.schema import (
    Agreement,
    Architecture,
    BertSizes,
    Probes,
    StoredRecipe,
    TaskSettings,
    Training,
    Validation,
    read_architecture,
)
from scorer.model.tasks import TASKS, USUAL_TASK
from scorer.model.tasks.task import Task
from scorer.tables.columns import TextColumns
from scorer.text.inputs import Inputs
from scorer.text.tokenizer import MAX_STREAMS, Tokenizer

GATHERED_BYTES = 2**21  # A batch looks up about this many bytes, so a call's overhead is small.
FORMAT_VERSION = 3  # The newest format that this release reads.
TYPICAL_HEAD_WIDTH = 64  # The number of attention heads is estimated from this if it is not stored.

# A section of the manifest is a JSON object, which is empty if the model has no use for it.
# `schema.py` declares the keys that score reads, and any others are kept as they are.
Section = dict[str, Any]


@dataclass(frozen=True)
class Manifest:
    """The description of a model that is stored in its file, under the names of these fields."""

    labels: Labels
    # The text columns that the model was trained on.
    columns: Annotated[list[str], Meta(min_length=1, max_length=MAX_STREAMS)]
    label_column: str
    tokenizer: Tokenizer
    batch_ids: Size  # A CPU is fastest with about this many ids in one call.
    prefers_gpu: bool
    # If a file lacks the model's text column, this lets the model read its only text column.
    any_column: bool = False
    # The name, in the graph, of each stream's table of word vectors.
    embeddings: list[str] = field(default_factory=list)
    precision: Literal["fp32", "fp16", "int8"] = "fp32"
    agreement: Section = field(default_factory=dict)  # How closely fp16 or int8 matched fp32.
    architecture: Section = field(default_factory=dict)  # A transformer's sizes.
    recipe: Section = field(default_factory=dict)
    training: Section = field(default_factory=dict)
    validation: Section = field(default_factory=dict)
    probes: Section = field(default_factory=dict)
    task: str = USUAL_TASK
    task_settings: Section = field(default_factory=dict)

    @cached_property
    def transformer(self) -> Architecture | None:
        """The sizes of the transformer or the sentence encoder, if the model has one."""
        return read_architecture(self.architecture) if self.architecture else None

    @cached_property
    def scoring_task(self) -> Task:
        return TASKS[self.task](self.labels, msgspec.convert(self.task_settings, TaskSettings))

    @cached_property
    def ensemble(self) -> int:
        """How many networks the graph averages."""
        return msgspec.convert(self.recipe, StoredRecipe).ensemble

    @cached_property
    def statistics(self) -> Training | None:
        """Statistics of the training rows. An imported model has none."""
        return msgspec.convert(self.training, Training) if self.training else None

    @cached_property
    def stored_probes(self) -> Probes:
        """Generated texts, with the ids and results that they must give when the graph loads."""
        return msgspec.convert(self.probes, Probes)

    @property
    def max_difference(self) -> float:
        """The largest difference from fp32's probabilities that was measured at export."""
        return msgspec.convert(self.agreement, Agreement).max_difference if self.agreement else 0.0

    @property
    def widths(self) -> set[int]:
        """The numbers of texts that a row may have. An imported model may accept both 1 and 2."""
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
        """The most attention matrices that the graph holds at once for one row."""
        transformer = self.transformer
        if not transformer:
            return 3 if self.recipe.get("attention") in ("self", "both") else 0
        if isinstance(transformer, BertSizes):
            return transformer.heads
        config = transformer.config or {}
        heads = config.get("num_attention_heads", config.get("n_heads"))
        if isinstance(heads, int) and heads > 0:
            return heads
        return max(1, transformer.width // TYPICAL_HEAD_WIDTH)

    @property
    def format_version(self) -> int:
        """The oldest format that can describe this model, so that older releases can read it."""
        network = self.transformer.format_version if self.transformer else 1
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
    def from_json(cls, stored: Any) -> Self:
        """Read a manifest, or raise a ValueError that says what is wrong with it.

        Compiled kernels do not check bounds, so every size and id that they use is checked here.
        """
        manifest = read_record(
            cls,
            stored,
            labels=Labels.from_json,
            tokenizer=Tokenizer.from_json,
            agreement=_section(partial(checked, kind=Agreement)),
            architecture=_section(read_architecture),
            recipe=_section(partial(checked, kind=StoredRecipe)),
            training=_section(partial(checked, kind=Training)),
            validation=_section(partial(checked, kind=Validation)),
            probes=_section(partial(checked, kind=Probes)),
            task_settings=_section(partial(checked, kind=TaskSettings)),
        )
        require(manifest.task in TASKS, f"there is no task {manifest.task!r}")
        require(manifest.recipe, "recipe is missing")
        version = stored.get("format_version")
        require(type(version) is int and version > 0, "format_version is not a positive integer")
        is_new_enough = version >= TASKS[manifest.task].format_version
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
        if self.transformer:
            subwords = self.tokenizer.embedded or streams[0]
            fits = subwords.max_length <= self.transformer.positions
            require(fits, "max_length is more than the model has positions for")
        if self.probes:
            texts, expected = self.stored_probes.texts, self.stored_probes.probabilities
            require(len(texts) in self.widths, "probes.texts does not match the text columns")
            require({len(t) for t in texts} == {len(expected)}, "the probes differ in length")
            require({len(p) for p in expected} == {classes}, "the probes do not match the labels")


def _section(check: Callable[[Section], object]) -> Callable[[Any], Section]:
    """Return a reader that checks a section's known keys, and keeps all of its keys."""

    def read(stored: Any) -> Section:
        section: Section = checked(stored, dict)
        if section:
            check(section)
        return section

    return read


def batch_ids_for_lookups(row_bytes: int) -> int:
    """Return `batch_ids` for a graph whose main work is to look up rows of this size."""
    return min(max(GATHERED_BYTES // row_bytes, 256), 2**16)
