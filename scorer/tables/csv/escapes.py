r"""Quoted cells as Spark and R write them, with `\"` for a quote and `\\` for a backslash."""

import re

STANDARD_CELL = r'"(?:[^"]++|"")*+"'
ESCAPED_CELL = r'"(?:[^"\\]++|\\.|"")*+"'
ESCAPE = re.compile(r'\\(["\\])')


def uses_backslashes(head: str, delimiter: str) -> bool:
    """Tell whether a file's first lines are well formed with these escapes, and only with them."""
    if '\\"' not in head:
        return False
    escaped_end = _well_formed_end(head, delimiter, ESCAPED_CELL)
    rest = head[escaped_end:]
    # The head may stop inside a cell of several lines.
    is_whole = not rest or (rest[0] == '"' and not re.match(ESCAPED_CELL, rest, re.DOTALL))
    return is_whole and escaped_end > _well_formed_end(head, delimiter, STANDARD_CELL)


def with_doubled_quotes(rows: str, delimiter: str) -> str:
    """Rewrite rows as standard CSV. Outside quotes, a backslash is an ordinary character."""
    if "\\" not in rows:
        return rows
    quoted_cell = rf"(?s)(?<![^{re.escape(delimiter)}\r\n]){ESCAPED_CELL}"
    return re.sub(quoted_cell, lambda cell: ESCAPE.sub(_unescaped, cell[0]), rows)


def _unescaped(escape: re.Match[str]) -> str:
    return '""' if escape[1] == '"' else "\\"


def _well_formed_end(head: str, delimiter: str, quoted_cell: str) -> int:
    ends = re.escape(delimiter) + r"\r\n"
    cells = re.match(rf'(?:(?:{quoted_cell}|[^"{ends}]*+)(?:[{ends}]|\Z))*+', head, re.DOTALL)
    return cells.end() if cells else 0
