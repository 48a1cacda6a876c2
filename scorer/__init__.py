"""Score text with an ONNX classifier: `scorer.load(...).score(texts)` and `scorer.run(...)`."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from scorer.errors import ScoreError, naming_keywords

if TYPE_CHECKING:
    from scorer.bench.run import bench as benchmark
    from scorer.evaluation.description import describe
    from scorer.evaluation.embeddings import read_embeddings
    from scorer.evaluation.evaluate import evaluate
    from scorer.evaluation.predictions import predict
    from scorer.export.sources import export_model
    from scorer.fitting import audit, fit
    from scorer.jobs.run import run
    from scorer.model.loaded import Model, load

__version__ = "0.3.0.dev0"
__all__ = [
    "Model",
    "ScoreError",
    "audit",
    "benchmark",
    "describe",
    "evaluate",
    "export_model",
    "fit",
    "load",
    "predict",
    "read_embeddings",
    "run",
]

# ONNX Runtime's Linux wheels send telemetry unless this is set before they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# Where each public name is defined. `bench`, `export` and `train` are taken by subpackages.
_DEFINITIONS = {
    "Model": "scorer.model.loaded.Model",
    "audit": "scorer.fitting.audit",
    "benchmark": "scorer.bench.run.bench",
    "describe": "scorer.evaluation.description.describe",
    "evaluate": "scorer.evaluation.evaluate.evaluate",
    "export_model": "scorer.export.sources.export_model",
    "fit": "scorer.fitting.fit",
    "load": "scorer.model.loaded.load",
    "predict": "scorer.evaluation.predictions.predict",
    "read_embeddings": "scorer.evaluation.embeddings.read_embeddings",
    "run": "scorer.jobs.run.run",
}


def __dir__() -> list[str]:
    """List the API before it is imported, so that a notebook can complete its names."""
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> Any:
    """Import the API on first use, so that `score --help` answers at once."""
    if name not in _DEFINITIONS:
        raise AttributeError(f"module 'scorer' has no attribute {name!r}")
    module, _, own_name = _DEFINITIONS[name].rpartition(".")
    value = getattr(import_module(module), own_name)
    if not isinstance(value, type):
        value = naming_keywords(value)
        value.__module__, value.__qualname__ = __name__, name  # Pickle finds it by these.
    return globals().setdefault(name, value)
