"""Decide which columns a run reads from its inputs, and which each output gets."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from scorer.jobs.options import Options
from scorer.jobs.plan import OWN_COLUMNS, FilePair
from scorer.model.scorers import Scorer
from scorer.tables.columns import matching, name_key, splits
from scorer.tables.extensions import parse_name
from scorer.tables.sharing import find_examples, is_converted, share_schema


def expected_columns(scorer: Scorer, options: Options) -> list[str]:
    """Name the columns that a run will ask for, by which a reader can recognize the header."""
    own = [name for member in scorer.members.values() for name in member.manifest.columns]
    key = [options.reading.on] if options.reading.on else []
    return [*(options.text or dict.fromkeys(own)), *(options.keep or ()), *key]


def settle_columns(
    files: list[FilePair], scorer: Scorer, options: Options, may_be_empty: bool
) -> list[FilePair]:
    """Decide the columns of each output.

    Files that are converted to another format all get one schema. Each other file gets the columns
    of a non-empty file of its format, which it uses only if it is empty itself.

    This reads the inputs, so a run that has nothing to score does not call it.
    """
    reading, expected = options.reading, expected_columns(scorer, options)
    formats = [parse_name(pair.output.name).format for pair in files]
    sources = [pair.to_read() for pair in files]
    unconverted = [
        source
        for source, output_format in zip(sources, formats, strict=True)
        if source.is_part and not is_converted(source, output_format)
    ]
    examples = find_examples(unconverted, reading, expected, options.keep) if may_be_empty else {}
    sources = share_schema(sources, reading, expected, options.keep, formats)
    # The hash leaves out partition keys. All converted files must get the same hash, so for them
    # it leaves out only the keys that they have in common.
    own_keys = [frozenset(s.output_partition) for s in sources if s.shared_schema]
    common_keys = frozenset.intersection(*own_keys) if own_keys else frozenset()
    hashes: dict[tuple[int, str, frozenset[str]], str] = {}
    settled = []
    for pair, source, output_format in zip(files, sources, formats, strict=True):
        if source.name.format in examples and not is_converted(source, output_format):
            source = replace(source, example=examples[source.name.format])
        schema = source.shared_schema or source.schema or (source.example and source.example.schema)
        columns = OWN_COLUMNS
        if schema and output_format != "jsonl":
            folder_keys = (
                common_keys if source.shared_schema else frozenset(source.output_partition)
            )
            # Thousands of files share a few schemas, so each is hashed once.
            key = id(schema), output_format, folder_keys
            if key not in hashes:
                hashes[key] = _hash_columns(schema, options.keep, folder_keys, output_format)
            columns = hashes[key]
        settled.append(replace(pair, planned=source, columns=columns))
    return settled


def _hash_columns(
    schema: pa.Schema, keep: Sequence[str] | None, folder_keys: frozenset[str], output_format: str
) -> str:
    """Join two hashes: of the kept columns' normalized names and types, and of their exact names.

    A receipt of release 0.2.0 has only the first, so a stored hash matches if it is a prefix.
    """
    fields = list(schema)
    if keep is not None:
        names = [_column_holding(schema.names, name) for name in keep]
        fields = [schema.field(name) for name in dict.fromkeys(names) if name is not None]
    fields = [field for field in fields if field.name not in folder_keys]
    has_types = output_format == "parquet"
    columns = [(name_key(field.name), str(field.type) if has_types else "") for field in fields]
    hashed = columns, [field.name for field in fields]
    return "".join(hashlib.sha256(json.dumps(part).encode()).hexdigest()[:16] for part in hashed)


def _column_holding(names: list[str], asked: str) -> str | None:
    found = matching(names, asked) or [parent for parent, _ in splits(names, asked)]
    return found[0] if found else None
