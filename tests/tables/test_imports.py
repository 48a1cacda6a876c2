import ast
import graphlib
from pathlib import Path

import scorer

ROOT = Path(scorer.__file__).parent


def imported_names(path):
    """Imports inside functions and under TYPE_CHECKING count too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_the_modules_for_tables_import_each_other_in_no_circle():
    graph = {
        ".".join(path.relative_to(ROOT.parent).with_suffix("").parts): set(imported_names(path))
        for path in (ROOT / "tables").rglob("*.py")
    }
    order = list(graphlib.TopologicalSorter(graph).static_order())  # A circle raises an error.
    assert order.index("scorer.tables.source") < order.index("scorer.tables.formats")
