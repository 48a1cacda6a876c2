"""`--shard I/N`: one task's part of the files of an array job."""

import hashlib
import re
from numbers import Integral
from typing import NamedTuple

from scorer.errors import UsageError


class Shard(NamedTuple):
    number: int
    total: int

    @staticmethod
    def of(given: object) -> "Shard":
        """Read "3/64" or (3, 64)."""
        numbers = given
        if isinstance(given, str) and re.fullmatch(r"\s*\d{1,9}\s*/\s*\d{1,9}\s*", given):
            numbers = [int(part) for part in given.split("/")]
        match numbers:
            case (Integral() as number, Integral() as total) if 0 <= int(number) < int(total):
                return Shard(int(number), int(total))
        raise UsageError(
            f"--shard takes I/N, where I counts from 0 to N - 1, such as '3/64', not {given!r}."
        )

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"

    @property
    def file_stem(self) -> str:
        return f"{self.number}-of-{self.total}"

    def has(self, relative_path: str) -> bool:
        """Tasks on any machine, with any release, must agree on this, so it may never change."""
        digest = hashlib.sha256(relative_path.encode(errors="surrogateescape")).digest()
        return int.from_bytes(digest[:8], "big") % self.total == self.number
