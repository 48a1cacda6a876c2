"""A model that has just been trained, and may have no file yet."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from scorer.errors import naming_keywords
from scorer.export.destination import Destination
from scorer.model.file import ModelFile, Name
from scorer.model.loaded import Model


class FittedModel(Model):
    """`inputs` are the training files, whose permissions limit those of the saved model."""

    def __init__(
        self, file: ModelFile, inputs: Sequence[Path], device: str, threads: int | None
    ) -> None:
        super().__init__(file, device, threads)
        self._inputs = [path.absolute() for path in inputs]

    def __reduce__(self) -> tuple[Any, ...]:
        return FittedModel, (self.file, self._inputs, *self.settings)

    @naming_keywords
    def save(self, output: Name, overwrite: bool = False) -> None:
        """Write the model file. Only `overwrite` lets it replace a file that is not a model."""
        destination = Destination(Path(output), overwrite, self._inputs)
        destination.check(with_checkpoint=False)
        destination.publish(self.file.content, source=None)
