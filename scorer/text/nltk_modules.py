"""Load one module of NLTK without the rest of it.

`import nltk.stem.porter` first runs the `__init__.py` of each package above it, and those import
SciPy, scikit-learn and pandas where they are installed, which takes over a second.
"""

import builtins
from collections.abc import Sequence
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any


@cache
def nltk_module(name: str) -> Any:
    """Return a private copy of a module such as `nltk.stem.porter`.

    Neither `sys.modules` nor any other shared state changes, so this is safe in any thread, and
    the program's own `import nltk` is not affected.
    """
    return _PrivateModules().load(name)


class _PrivateModules:
    """NLTK's modules, which import each other from here. Their packages are left empty."""

    def __init__(self) -> None:
        self._loaded: dict[str, Any] = {}

    def load(self, name: str) -> Any:
        if name in self._loaded:
            return self._loaded[name]
        package, _, own_name = name.rpartition(".")
        parent = self.load(package) if package else None
        spec = PathFinder.find_spec(name, parent.__path__) if parent else find_spec(name)
        if spec is None or spec.loader is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        module = self._loaded[name] = module_from_spec(spec)
        if not _is_package(module):
            vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
            spec.loader.exec_module(module)
        if parent:
            setattr(parent, own_name, module)
        return module

    def _import(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> Any:
        """Stand in for `__import__`, which every import statement calls."""
        if name.partition(".")[0] != "nltk":
            return __import__(name, globals, locals, fromlist, level)
        module = self.load(name)
        if not fromlist:
            return self.load("nltk")
        if _is_package(module):
            for submodule in fromlist:
                self.load(f"{name}.{submodule}")
        return module


def _is_package(module: Any) -> bool:
    return hasattr(module, "__path__")
