"""The heavy libraries, each imported when it is first used.

A task's module takes them from here, and begins with `from __future__ import annotations`. It can then hold its metrics
and its loss, and still be imported where neither NumPy nor TensorFlow is installed.
"""

import functools
import importlib
from contextlib import nullcontext
from types import ModuleType
from typing import TYPE_CHECKING, Any

from mlcore.environment import heavy_imports

__all__ = ["np", "pa", "special", "tf"]


class _LazyModule:
    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):  # Tools that inspect a module's globals must not start the import.
            raise AttributeError(attribute)
        return getattr(_imported(self.__name__), attribute)


@functools.cache
def _imported(name: str) -> ModuleType:
    with heavy_imports() if name == "tensorflow" else nullcontext():
        return importlib.import_module(name)


if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa
    import tensorflow as tf
    from scipy import special
else:
    np, pa, special, tf = map(_LazyModule, ("numpy", "pyarrow", "scipy.special", "tensorflow"))
