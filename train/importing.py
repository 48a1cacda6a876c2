"""Import PyTorch and its exporter, which is most of the time that training on little data takes."""

import gc
import sys
from importlib import import_module


def import_quickly(name: str) -> None:
    """Import a module with the garbage collector paused.

    The import makes a million objects and no garbage, so each collection among them is wasted.
    """
    # A program that has frozen objects or turned the collector off manages it by itself.
    if name in sys.modules or gc.get_freeze_count() or not gc.isenabled():
        import_module(name)
        return
    gc.disable()
    try:
        import_module(name)
    finally:
        # This moves the new objects to the oldest generation without examining them.
        gc.freeze()
        gc.unfreeze()
        gc.enable()
