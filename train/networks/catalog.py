"""TEMPORARY"""

import pkgutil
from typing import Any


def resolve(reference: Any) -> Any:  # TEMPORARY
    if not isinstance(reference, str):
        return reference
    return pkgutil.resolve_name(f"scorer.train.{reference}")
