"""Read a dataclass from JSON. Its fields' annotations declare the types and ranges to accept."""

import sys
from collections.abc import Callable
from dataclasses import MISSING, fields
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from scorer.errors import require

Record = TypeVar("Record")

Count = Annotated[int, Meta(ge=0, lt=2**62)]
Positive = Annotated[int, Meta(ge=1, lt=2**62)]
Id = Annotated[int, Meta(ge=0, lt=2**31)]
Size = Annotated[int, Meta(ge=1, le=2**24)]
Share = Annotated[float, Meta(ge=0, le=1)]
Amount = Annotated[float, Meta(ge=0, le=sys.float_info.max)]


def read_record(kind: type[Record], stored: Any, **readers: Callable[[Any], Any]) -> Record:
    """Build the dataclass `kind`, or raise a ValueError that names the first bad field.

    `readers` decode the fields that are stored in another form, such as packed arrays. Keys that
    are not fields are ignored.
    """
    stored = checked(stored, dict)
    values: dict[str, Any] = {}
    for field in fields(kind):  # type: ignore[arg-type]
        name = field.name
        if name not in stored or not field.init:
            has_default = field.default is not MISSING or field.default_factory is not MISSING
            require(has_default, f"{name} is missing")
        elif stored[name] is None and field.default is None:
            values[name] = None
        else:
            try:
                read = readers.get(name)
                values[name] = read(stored[name]) if read else checked(stored[name], field.type)
            except ValueError as error:
                raise ValueError(_within(name, str(error))) from error
    return kind(**values)


def checked(value: Any, kind: Any) -> Any:
    """Convert a JSON value to the type `kind`, or raise a ValueError."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise ValueError(str(error).replace("`", "").replace("$.", "").replace("$", "")) from error


def _within(name: str, message: str) -> str:
    """Put a field's name at the start of the path in a message such as `Expected int - at b.c`."""
    problem, _, path = message.partition(" - at ")
    dot = "." if path and not path.startswith("[") else ""
    return f"{problem} - at {name}{dot}{path}"
