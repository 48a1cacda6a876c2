"""Score text with an ONNX classifier: `scorer.load(...).score(texts)` and `scorer.run(...)`."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from scorer.errors import ScoreError

if TYPE_CHECKING:
    from scorer.jobs.run import run
    from scorer.model.loaded import Model, load

__version__ = "0.1.0"
__all__ = ["Model", "ScoreError", "load", "run"]

# ONNX Runtime's Linux wheels send telemetry unless this is set before they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

_MODULE_OF = {
    "Model": "scorer.model.loaded",
    "load": "scorer.model.loaded",
    "run": "scorer.jobs.run",
}


def __getattr__(name: str) -> Any:
    """Import the API on first use, so that `score --help` answers at once."""
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'scorer' has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)
