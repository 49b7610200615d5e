"""Color + thermal tracking on the board."""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

from runtime.bootstrap import configure_process, describe_missing_module

if TYPE_CHECKING:
    from runtime.structures import Result
    from runtime.tracking.tracker import Tracker

__all__ = ["Result", "Tracker"]


class _LazyPackage(ModuleType):
    """Imports the tracker on first use, so that the doctor runs where numpy or OpenCV is broken.

    Python 3.6 has no module-level ``__getattr__``.
    """

    def __getattr__(self, name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'runtime' has no attribute {name!r}")
        try:
            return getattr(importlib.import_module("runtime.tracking.tracker"), name)
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(describe_missing_module(error), name=error.name) from None


configure_process()
sys.modules[__name__].__class__ = _LazyPackage
