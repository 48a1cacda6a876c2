"""Find the schema that the converted files of a data set share, and an example for empty files."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from scorer.compute.parallel import ordered_map
from scorer.errors import ScoreError, UsageError, explain_os_error
from scorer.storage.places import threads_for
from scorer.tables.columns import matching
from scorer.tables.formats import open_columns
from scorer.tables.kinds import NULL, Survey
from scorer.tables.reader import EmptyFile, Reader, ReadOptions, Request
from scorer.tables.source import Example, Source

# A file with no rows is smaller than this, even if it is a workbook.
MAX_EMPTY_BYTES = 2**16


class _Surveyed(NamedTuple):
    source: Source  # It has the file's signature, or else its fault.
    survey: Survey
    spellings: dict[str, str]  # How the file spells each name in `keep` that it has.


def is_converted(source: Source, output_format: str) -> bool:
    """Tell whether a file gets the shared schema. Each line of JSON output names its own keys."""
    return source.is_part and output_format not in (source.name.format, "jsonl")


def share_schema(
    sources: Sequence[Source],
    reading: ReadOptions,
    expected: Sequence[str],
    keep: Sequence[str] | None = None,
    output_formats: Sequence[str] | None = None,
) -> list[Source]:
    """Give each converted file the columns of all the files, in types that hold all their values.

    That reads every file's header, and the whole of JSON files and workbooks. `keep` limits the
    columns, and the outputs are Parquet unless `output_formats` names one for each file.
    """
    formats = output_formats or ["parquet"] * len(sources)
    converted = list(map(is_converted, sources, formats))
    if not any(converted):
        return list(sources)

    def survey(source: Source) -> _Surveyed:
        return _survey(source, reading, expected, keep)

    surveyed = list(ordered_map(survey, sources, threads_for(s.place for s in sources)))
    try:
        typed = _merge(surveyed, converted, keep, has_types="parquet" in formats)
    except ScoreError as error:
        return [
            replace(source, fault=str(error)) if converts else source
            for source, converts in zip(sources, converted, strict=True)
        ]
    # Of the formats that need one schema, only Parquet needs one type for each column.
    names_only = pa.schema([(name, pa.null()) for name in typed.names])
    shared = []
    for source, found, output_format in zip(sources, surveyed, formats, strict=True):
        needs_types = output_format == "parquet" or source.name.format == "jsonl"
        if is_converted(source, output_format):
            schema = typed if needs_types else names_only
            shared.append(replace(found.source, shared_schema=schema))
        else:
            shared.append(replace(source, example=Example(typed)))
    return shared


def find_examples(
    sources: Sequence[Source],
    reading: ReadOptions,
    expected: Sequence[str],
    keep: Sequence[str] | None,
) -> dict[str, Example]:
    """Make an example for each format from the first of its files that is not empty."""
    examples = {}
    for source in sources:
        if source.name.format in examples:
            continue
        # JSON output has no header, and to find a key or its type would take a pass over the file.
        is_json = source.name.format == "jsonl"
        request = Request(source, reading, () if is_json else expected, {}, is_quiet=True)
        # If a file cannot be opened, the error is reported when that file is scored.
        with suppress(Exception), open_columns(request) as reader:
            if is_json:
                schema = pa.schema([])
            elif keep is None:
                schema = reader.schema
            else:
                schema = reader.select(list(_spellings(reader, keep).values()))
            style = reader.copyable
            examples[source.name.format] = Example(schema, style.csv, style.json_array)
    return examples


def _spellings(reader: Reader, keep: Sequence[str]) -> dict[str, str]:
    """Return how a file spells each of these names, if it has it."""
    names = [*reader.names, *reader.extra_names]
    return {name: found[0] for name in keep if (found := matching(names, name))}


def _survey(
    source: Source, reading: ReadOptions, expected: Sequence[str], keep: Sequence[str] | None
) -> _Surveyed:
    try:
        source = replace(source, surveyed_as=source.place.signature())
        with open_columns(Request(source, reading, expected, {}, is_quiet=True)) as reader:
            spellings = _spellings(reader, keep or ())
            only = None if keep is None else frozenset(spellings.values())
            return _Surveyed(source, reader.survey(only), spellings)
    except EmptyFile:
        fault = ""
    except UsageError:
        raise
    except ScoreError as error:
        fault = str(error)
    except Exception as error:  # The file fails when it is scored, without stopping the others.
        fault = f"{source.place} cannot be read: {explain_os_error(error)}"
    return _Surveyed(replace(source, fault=fault), Survey({}), {})


def _merge(
    surveyed: list[_Surveyed], converted: list[bool], keep: Sequence[str] | None, has_types: bool
) -> pa.Schema:
    """Take a column's type from the converted files, or from the rest if those have only nulls."""
    spellings = defaultdict(set)
    for found in surveyed:
        for asked, spelling in found.spellings.items():
            spellings[asked].add(spelling)
    # Where the files spell a kept name in several ways, the user's spelling is used.
    kept = {asked: min(ways) if len(ways) == 1 else asked for asked, ways in spellings.items()}

    total, others = Survey({}), Survey({})
    for found, converts in zip(surveyed, converted, strict=True):
        survey = found.survey
        if keep is not None:
            survey = survey.renamed({kept[asked]: own for asked, own in found.spellings.items()})
        if converts and (has_types or found.source.name.format == "jsonl"):
            total = total.add(survey, "The input")
        else:
            total = total.add(Survey(dict.fromkeys(survey.kinds, NULL)), "The input")
            others = others.add(survey, "The input")
    names = list(total.kinds) if keep is None else [kept[name] for name in keep if name in kept]
    return pa.schema(
        field if total.has_values(field.name) else others.field(field.name)
        for field in total.select(names, "The input")
    )
