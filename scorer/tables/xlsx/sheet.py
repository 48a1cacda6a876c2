"""The XML of a worksheet's rows, a column at a time. XlsxWriter would take a call for each cell."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xlsxwriter.utility import xl_col_to_name

from scorer.compute.arrays import from_strings, to_arrow
from scorer.tables.strings import concatenate, joined_bytes, literal

MAX_DIGITS = 15  # Excel would round a whole number with more.
ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
# Excel writes a character that XML lacks as _x0001_, so a text that looks like that is escaped too.
FORBIDDEN = "[\\x00-\\x08\\x0b-\\x1f\ufffe\uffff]"
CODE = "x[0-9a-fA-F]{4}"
TO_ESCAPE = re.compile(f"{FORBIDDEN}|_(?={CODE}(?:_|{FORBIDDEN}))")


def cell_contents(kind: pa.DataType, texts: pa.Array) -> pa.Array:
    """Return each cell's XML from after its reference. `texts` spell values of the type `kind`."""
    if pa.types.is_boolean(kind):
        digits = pc.if_else(pc.equal(texts, literal("true")), literal("1"), literal("0"))
        contents = concatenate(' t="b"><v>', digits, "</v></c>")
    elif pa.types.is_integer(kind) or pa.types.is_floating(kind):
        inexact = rf"\d{{{MAX_DIGITS + 1}}}" if pa.types.is_integer(kind) else "nan|inf"
        is_text = pc.match_substring_regex(texts, inexact)
        contents = concatenate("><v>", texts, "</v></c>")
        if is_text.true_count:
            contents = pc.if_else(is_text, _inline_strings(texts), contents)
    else:
        contents = _inline_strings(texts)
    return pc.if_else(texts.is_valid(), contents, literal("/>"))


def rows_xml(columns: Sequence[pa.Array], first_row: int) -> pa.Buffer:
    """Join columns of `cell_contents` into rows. A sheet's rows count from 1."""
    numbers = to_arrow(first_row + np.arange(len(columns[0]))).cast(pa.large_string())
    parts = ['<row r="', numbers, '">']
    for at, contents in enumerate(columns):
        parts += [f'<c r="{xl_col_to_name(at)}', numbers, '"', contents]
    return joined_bytes(*parts, "</row>")


def _inline_strings(texts: pa.Array) -> pa.Array:
    """Such a cell is text whatever it holds, and never a formula."""
    if pc.match_substring_regex(texts, f"{FORBIDDEN}|_{CODE}_").true_count:
        texts = from_strings([TO_ESCAPE.sub(_escape, text or "") for text in texts.to_pylist()])
    for character, entity in ENTITIES.items():
        texts = pc.replace_substring(texts, character, entity)
    return concatenate(' t="inlineStr"><is><t xml:space="preserve">', texts, "</t></is></c>")


def _escape(found: re.Match[str]) -> str:
    return f"_x{ord(found[0]):04X}_"
