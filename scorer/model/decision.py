"""The options that turn a model's scores into result columns. Each task gives them a meaning."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real

from scorer.errors import UsageError
from scorer.model.labels import Label


def check_probability(value: object, flag: str) -> None:
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        shown = value if isinstance(value, Real) else repr(value)
        raise UsageError(f"{flag} takes a probability from 0 to 1, not {shown}.")


@dataclass(frozen=True, kw_only=True)
class Decision:
    """How a prediction is chosen, and what is reported of it."""

    probabilities: bool = False
    thresholds: Mapping[Label, float] = field(default_factory=dict)
    min_confidence: float = 0.0
    top: int = 1
    prefix: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.thresholds, Mapping):
            raise UsageError("--threshold takes a dict by label, as in {'spam': 0.2}.")
        for value in self.thresholds.values():
            check_probability(value, "--threshold")
        check_probability(self.min_confidence, "--min-confidence")
        if not isinstance(self.prefix, str):
            raise UsageError(f"--prefix takes a text, not {self.prefix!r}.")
        if not isinstance(self.top, Integral) or self.top < 1:
            raise UsageError(f"--top takes a whole number of 1 or more, not {self.top!r}.")
        # NumPy's integers and booleans have no JSON form.
        object.__setattr__(self, "top", int(self.top))
        object.__setattr__(self, "probabilities", bool(self.probabilities))

    def flags(self) -> list[str]:
        """Name the options in use that a task may have no meaning for."""
        in_use = {
            "--probabilities": self.probabilities,
            "--threshold": self.thresholds,
            "--min-confidence": self.min_confidence,
            "--top": self.top > 1,
        }
        return [flag for flag, is_used in in_use.items() if is_used]


USUAL_DECISION = Decision()
