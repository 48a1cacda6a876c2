"""The stored record of the input, model and options that made one output file."""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO, Self

import msgspec
import pyarrow as pa

from scorer.compute.stored import checked
from scorer.jobs.conditions import Selection
from scorer.jobs.counts import Counts, ModelCounts
from scorer.storage.places import Signature

HASHED_END_BYTES = 4096


@dataclass(frozen=True, kw_only=True)
class Receipt:
    # The input's path from the output's folder, so that the two can be moved together.
    source: str
    location: str  # Like `source`, but from the output's real folder, with links resolved.
    mark: str  # A hash of the output, from `hash_size_and_ends`.
    signature: Signature | None = None  # The input's, or None for a pipe.
    model: str = ""
    options: str = ""  # See `Options.fingerprint`.
    counts: Counts = field(default_factory=Counts)
    text_columns: Sequence[str] = ()
    bad_rows: int = 0
    bad_rows_mark: str = ""
    columns: str = ""  # A hash of the schema that the output shares with the job's other files.
    selection: Selection | None = None  # How many rows --where kept and rejected.
    is_rejects: bool = False  # Whether the output has the rows that failed.

    @property
    def split_key(self) -> str:
        """If an output and its rejects have the same key, each row is in exactly one of them."""
        return str(
            [self.signature, self.model, self.options, self.selection and self.selection.mark]
        )

    def change(
        self, signature: Signature | None, model: str, options: str, is_rejects: bool
    ) -> str | None:
        """Say why the output is not current, if it is not."""
        if self.signature != signature:
            return "the input changed"
        if self.model != model:
            return "the model changed"
        if self.options != options or self.is_rejects != is_rejects:
            return "the options or the joined file changed"
        return None

    def to_json(self) -> dict[str, Any]:
        first, *further = [counts._asdict() for counts in self.counts.models or [ModelCounts()]]
        selection = msgspec.to_builtins(self.selection)
        return vars(self) | {"counts": first, "further_counts": further, "selection": selection}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Raise a KeyError, TypeError or ValueError if it is damaged."""
        # Version 1 has no location, and lists the counts in the order of their fields.
        values = {"location": stored["source"], **stored}
        models = [
            ModelCounts(*numbers) if isinstance(numbers, list) else ModelCounts(**numbers)
            for numbers in (values.pop("counts"), *values.pop("further_counts", []))
        ]
        if values.get("selection") is not None:
            values["selection"] = checked(values["selection"], Selection)
        receipt = cls(**values, counts=Counts(models))
        texts = [receipt.source, receipt.location, receipt.columns, *receipt.text_columns]
        if not (
            all(counts.is_well_formed() for counts in models)
            and type(receipt.bad_rows) is int
            and receipt.bad_rows >= 0
            and all(isinstance(text, str) and "\0" not in text for text in texts)
            and re.fullmatch("[0-9a-f]{24}", receipt.mark)
        ):
            raise ValueError("The receipt is damaged.")
        return receipt


def hash_size_and_ends(file: BinaryIO | pa.NativeFile) -> str:
    """Identify a file cheaply, by its size and its first and last bytes."""
    size = file.seek(0, os.SEEK_END)
    digest = hashlib.sha256(b"%d" % size)
    for start in (0, max(0, size - HASHED_END_BYTES)):
        file.seek(start)
        digest.update(file.read(HASHED_END_BYTES))
    return digest.hexdigest()[:24]
