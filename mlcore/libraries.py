"""The heavy libraries, each imported when it is first used.

Take TensorFlow and Keras from here, so that they load quietly. An annotation counts as a use. So a module that has to
be imported where they are not installed, as a task's does, begins with `from __future__ import annotations`.
"""

import functools
import importlib
from contextlib import nullcontext
from types import ModuleType
from typing import TYPE_CHECKING, Any

from mlcore.environment import heavy_imports

__all__ = ["keras", "np", "pa", "special", "tf"]


class _LazyModule:
    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):  # Tools that inspect a module's globals must not start the import.
            raise AttributeError(attribute)
        return getattr(_imported(self.__name__), attribute)


@functools.cache
def _imported(name: str) -> ModuleType:
    with heavy_imports() if name in ("keras", "tensorflow") else nullcontext():
        return importlib.import_module(name)


if TYPE_CHECKING:
    import keras
    import numpy as np
    import pyarrow as pa
    import tensorflow as tf
    from scipy import special
else:
    keras, np, pa, special, tf = map(_LazyModule, ("keras", "numpy", "pyarrow", "scipy.special", "tensorflow"))
