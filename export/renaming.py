"""`--labels`: new names for the labels of an imported model."""

from collections.abc import Sequence

from scorer.errors import UsageError, listing

FASTTEXT_PREFIX = "__label__"


def is_by_old_name(own: Sequence[str], given: Sequence[str]) -> bool:
    """Tell OLD=NEW pairs from a list of names, in which one such as `<=50K` may have the sign."""
    return all("=" in item for item in given) or any(_old_name(item) in own for item in given)


def names_in_order(own: Sequence[str], given: Sequence[str]) -> Sequence[str]:
    """Return a name for each of the model's `own` labels, in the model's order."""
    if not is_by_old_name(own, given):
        return given
    renamed: dict[str, str] = {}
    for item in given:
        old = _old_name(item)
        if old is None or old not in own or old in renamed:
            raise UsageError(
                f"--labels cannot take {item!r}; write OLD=NEW at most once for each of the "
                f"model's labels ({listing(own)})."
            )
        renamed[old] = item.rpartition("=")[2]
    return [renamed.get(name, name) for name in own]


def _old_name(item: str) -> str | None:
    old, equals, _ = item.rpartition("=")
    return old.strip().removeprefix(FASTTEXT_PREFIX) if equals else None
