"""Write a model and its checkpoint, so that NAME.onnx and NAME.pt come from the same training."""

import filecmp
import logging
import os
import re
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scorer.errors import ScoreError, UsageError, naming_keywords
from scorer.model.file import ModelFile, Name
from scorer.model.loaded import Model
from scorer.model.protobuf import Content
from scorer.storage.permissions import Limit
from scorer.storage.publish import published

log = logging.getLogger(__name__)

# An ONNX file starts with its IR version and then the name of its producer.
MODEL_START = re.compile(rb"\x08.\x12\x05score", re.DOTALL)
CHECKPOINT_MARK = b'{"format_version"'
URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:/")


@dataclass(frozen=True)
class Destination:
    """The path of a model file, and of the checkpoint beside it."""

    model: Path
    overwrite: bool = False
    permissions: Sequence[Limit] = ()  # The files are no more widely readable than these allow.

    @property
    def checkpoint(self) -> Path:
        return self.model.with_suffix(".pt")

    @property
    def pending(self) -> Path:
        """The path of a new checkpoint until its model has replaced the older model."""
        return self.checkpoint.resolve().with_suffix(".unexported.pt")

    def check(self, with_checkpoint: bool) -> None:
        """Refuse, before any work is done, a path that cannot or should not be written."""
        if URL.match(self.model.as_posix()) or self.model.suffix.lower() != ".onnx":
            raise UsageError(f"Name a local file that ends in .onnx with -o, not {self.model}.")
        folder = next(parent for parent in self.model.resolve().parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise ScoreError(f"{folder} is not a folder that you can write to; change -o.")
        checks = {self.model: _is_own_model}
        if with_checkpoint:
            checks |= dict.fromkeys([self.checkpoint, self.pending], _is_own_checkpoint)
        for path, is_own in checks.items():
            if not path.exists():
                continue
            if not path.is_file():
                raise ScoreError(f"{path} is not a regular file; change -o.")
            if not self.overwrite and path.stat().st_size and not is_own(path):
                raise ScoreError(
                    f"{path} is not one of score's files, and would be replaced; change -o, or "
                    "add --overwrite."
                )

    def new_checkpoint(self) -> Path:
        """Return where to save a checkpoint whose model has not been exported yet."""
        return self.pending if self.model.exists() else self.checkpoint

    def publish(self, content: Content, source: Path | None) -> None:
        """Write the model. `source` is the checkpoint that it was made from, if there is one."""
        if source and source.resolve() == self.pending:
            self._publish_with_pending(content)
            return
        with published(self.model, self.permissions) as file:
            file.write(content)
        if _is_own_checkpoint(self.checkpoint) and not (
            source and filecmp.cmp(source, self.checkpoint, shallow=False)
        ):
            # It may be the only copy of a long training run, so it is not ours to delete.
            log.warning(
                "%s belongs to an earlier model, not to the new %s; rename or delete it.",
                self.checkpoint,
                self.model,
            )

    def _publish_with_pending(self, content: Content) -> None:
        """Delete the old checkpoint, replace the model, and then rename the new checkpoint.

        Two files cannot be replaced at once. In this order, a crash can leave a model without
        its checkpoint, but never beside the wrong one.
        """
        checkpoint = self.checkpoint.resolve()
        with published(self.model, self.permissions) as file:
            file.write(content)
            # If the disk is full, fail before the old checkpoint is deleted.
            file.flush()
            os.fsync(file.fileno())
            if checkpoint.exists():
                with suppress(PermissionError):  # Some file systems have no modes.
                    self.pending.chmod(self.pending.stat().st_mode & checkpoint.stat().st_mode)
                checkpoint.unlink()
        self.pending.replace(checkpoint)


class FittedModel(Model):
    """A model that has just been trained, and may have no file yet."""

    def __init__(
        self, file: ModelFile, permissions: Sequence[Limit], device: str, threads: int | None
    ) -> None:
        super().__init__(file, device, threads)
        self._permissions = permissions

    def __reduce__(self) -> tuple[Any, ...]:
        return FittedModel, (self.file, self._permissions, *self.settings)

    @naming_keywords
    def save(self, output: Name, overwrite: bool = False) -> None:
        """Write the model file. Only `overwrite` lets it replace a file that is not a model."""
        destination = Destination(Path(output), overwrite, self._permissions)
        destination.check(with_checkpoint=False)
        destination.publish(self.file.content, source=None)


def _is_own_model(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(MODEL_START.match(file.read(16)))


def _is_own_checkpoint(path: Path) -> bool:
    if not path.is_file():
        return False
    with suppress(zipfile.BadZipFile, KeyError, OSError), zipfile.ZipFile(path) as archive:
        return CHECKPOINT_MARK in archive.open("archive/data.pkl").read(200)
    return False
