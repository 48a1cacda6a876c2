"""The columns and the keys of a Parquet output, whichever way it is written."""

import json
from typing import Any

import pyarrow as pa

from scorer.tables.kinds import UNTYPED
from scorer.tables.parquet.footer import Column
from scorer.tables.parquet.runs import ARROW_SCHEMA
from scorer.tables.parquet.spec import Converted, Element, File, KeyValue
from scorer.tables.parquet.stored import StoredParquet
from scorer.tables.parquet.thrift import Struct, Value, items, struct_list
from scorer.tables.writer import OutputSchema

# Readers that find these keys take the columns from them, and would not see the new ones.
SCHEMA_KEYS = (
    ARROW_SCHEMA,
    b"org.apache.spark.sql.parquet.row.metadata",
    b"avro.schema",
    b"iceberg.schema",
    b"pig.schema",
    b"proto.class",
    b"proto.descriptor",
    b"thrift.class",
    b"thrift.descriptor",
)


def output_schema(layout: OutputSchema) -> pa.Schema:
    metadata = layout.reader.metadata
    kept = {key: value for key, value in metadata.items() if _still_holds(key, value, layout)}
    fields = [*layout.kept(), *layout.results]
    fields = [field.remove_metadata() if field.metadata == UNTYPED else field for field in fields]
    return pa.schema(fields, kept | layout.metadata)


def kept_columns(stored: StoredParquet, layout: OutputSchema) -> list[Column]:
    """Return the kept columns that the file itself holds."""
    return [stored.columns[name] for name in layout.kept_names if name in stored.columns]


def output_keys(written: Struct, layout: OutputSchema) -> Value:
    """Return the keys of a footer that Arrow wrote, less its own schema where that would mislead.

    Readers disagree on the time zone of a legacy timestamp. Arrow's schema would settle it for
    them, and so change the values that some of them saw in the input.
    """
    pairs = items(written, File.KEY_VALUES)
    stored = layout.reader.copyable.parquet
    if stored and ARROW_SCHEMA not in stored.footer.key_values():
        elements = (e for column in kept_columns(stored, layout) for e in column.elements)
        if any(map(is_legacy_timestamp, elements)):
            pairs = [pair for pair in pairs if pair[KeyValue.KEY].value != ARROW_SCHEMA]
    return struct_list(pairs)


def is_legacy_timestamp(element: Struct) -> bool:
    converted = element.get(Element.CONVERTED_TYPE)
    is_timestamp = converted is not None and converted.value in Converted.TIMESTAMPS
    return is_timestamp and Element.LOGICAL_TYPE not in element


def dictionary_columns(schema: pa.Schema) -> list[str]:
    """Name the columns that may gain from a dictionary. Probabilities would only take longer."""
    leaves = [
        (f"{field.name}.list.element", field.type.value_type)
        if pa.types.is_list(field.type)
        else (field.name, field.type)
        for field in schema
    ]
    return [path for path, kind in leaves if kind != pa.float32()]


def _still_holds(key: bytes, value: bytes, layout: OutputSchema) -> bool:
    if key == b"pandas":
        # It would describe columns that are gone, or names of several levels.
        levels = _member(value, "column_indexes")
        return layout.keep is None and levels is not None and len(levels) <= 1
    if key == b"geo" and layout.keep is not None:
        return set(_member(value, "columns") or ()) <= set(layout.keep)
    return not key.endswith(SCHEMA_KEYS)


def _member(document: bytes, name: str) -> list[Any] | None:
    """Return a collection in a JSON object, or None if the document is damaged."""
    try:
        return list(json.loads(document).get(name, ()))
    except (ValueError, TypeError, AttributeError):
        return None
