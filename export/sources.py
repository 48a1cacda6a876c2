"""The options of `score export`, and the checkpoint or pretrained model that it starts from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from scorer.compute.arrays import Array
from scorer.errors import ScoreError, UsageError
from scorer.model.sample import read_sample
from scorer.tables.reader import ReadOptions
from scorer.train.options import FileOptions, PathLike, Precision

if TYPE_CHECKING:
    from scorer.train.checkpoint import Checkpoint


@dataclass(frozen=True, kw_only=True)
class ExportOptions(FileOptions, Precision):
    """The options of `score export`. docs/transformers.md describes them."""

    sample: PathLike | None = None
    text: Sequence[str] = ()
    labels: Sequence[str] = ()


class Exportable(NamedTuple):
    checkpoint: "Checkpoint"
    sample: list[pa.Array] | None
    # This gives the outputs of an imported model as `transformers` computes them.
    original: Callable[[list[pa.Array]], Array] | None


@dataclass(frozen=True)
class ExportSource:
    """`name` is a checkpoint's file, or a Hugging Face model's folder or id."""

    name: str
    options: ExportOptions

    @property
    def checkpoint_file(self) -> Path | None:
        path = Path(self.name)
        is_checkpoint = path.is_file() or (path.suffix == ".pt" and not path.is_dir())
        return path if is_checkpoint else None

    def check(self) -> None:
        """Refuse what can be refused before PyTorch is imported."""
        options = self.options
        if self.name.startswith((".", "/")) and not Path(self.name).exists():
            raise ScoreError(f"There is no checkpoint or folder {self.name}; check the name.")
        if len(options.text) > 2 and not self.checkpoint_file:
            raise UsageError("Give --text once, or twice for pairs.")
        if options.labels and self.checkpoint_file:
            raise UsageError("A checkpoint keeps its training labels; leave out --labels.")
        if not options.sample and options.reading != ReadOptions():
            raise UsageError("The reading options describe a --sample; add one, or leave them out.")

    def load(self) -> Exportable:
        options = self.options
        if self.checkpoint_file:
            from scorer.train.checkpoint import load_checkpoint

            checkpoint, original = load_checkpoint(self.checkpoint_file), None
        else:
            from scorer.export.imported import import_classifier

            checkpoint, original = import_classifier(self.name, options.text, options.labels)
        if options.sample:
            sample = read_sample(options.sample, options.reading, options.text, checkpoint.manifest)
            return Exportable(checkpoint, sample, original)
        if options.text and list(options.text) != checkpoint.manifest.columns:
            raise UsageError(
                "A checkpoint keeps its training columns; --text is only for a --sample."
            )
        return Exportable(checkpoint, None, original)
