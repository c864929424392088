"""An export as an MLflow `python_function`.

`predict` takes a DataFrame, and returns the columns that `mlcore predict` adds. A forecast takes and returns a dict of
its signature's arrays.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from .signature import Signature, gap_sources

# Small, since a row with a blank that training never had is scored many times over.
_ROWS_A_CALL = 1024


class Pyfunc(Signature):
    """Its columns are arrays of objects, with None for what is missing."""

    def __init__(self, folder: Path) -> None:
        spec = json.loads((folder / "assets.extra/mlcore_spec.json").read_bytes())
        super().__init__(tf.saved_model.load(str(folder)), spec)
        self._types = {each["name"]: each["type"] for each in spec["inputs"]}
        self._package = json.loads((folder.parent / "mlcore_package.json").read_bytes())

    def predict(self, model_input: Any, params: Any = None) -> Any:
        if absent := [name for name in self._types if name not in model_input]:
            raise _refusal(f"The input lacks {', '.join(absent)}. The model takes {', '.join(self._types)}.")
        cells = {name: self._cells(name, model_input[name]) for name in self._types}
        parts = [
            self._outputs({name: column[start : start + _ROWS_A_CALL] for name, column in cells.items()})
            for start in range(0, len(next(iter(cells.values()))) or 1, _ROWS_A_CALL)
        ]
        outputs = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        if self._has_windows:
            return outputs
        columns = {}
        for name, (output, position) in self._package["columns"].items():
            values = _flat(outputs[output])[:, position]
            columns[name] = np.array([each.decode() for each in values], object) if values.dtype == object else values
        return pd.DataFrame(columns, index=model_input.index)

    def _cells(self, name: str, column: pd.Series) -> np.ndarray:
        """Lists of unequal length are filled up with None."""
        values = list(column)
        if (lost := self._package["read_as_missing"].get(name)) and any(each != each for each in values):
            raise _refusal(
                f"{name} holds NaN, which may be a blank or the category {lost[0]!r}: pandas reads both so from CSV. "
                "Send JSON, or read the file with `keep_default_na=False`, and give a blank as an empty string."
            )
        if any(np.ndim(value) for value in values):
            lists = [list(value) if np.ndim(value) else [] for value in values]
            width = max(map(len, lists))
            values = [[*each, *[None] * (width - len(each))] for each in lists]
        cells = np.array(values, dtype=object)
        cells[pd.isna(cells)] = None
        if self._types[name] == "tags" and cells.ndim == 1:
            if any(cells):
                raise _refusal(f"{name} takes a list of tags in each row. Split the texts.")
            return cells[:, None]
        return cells

    def _outputs(self, cells: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        outputs = {name: tensor.numpy() for name, tensor in self.function(**self._arguments(cells)).items()}
        if self._user_call is None:
            return outputs
        values = self._user_values(_flat(outputs[self._spec["output"]].astype(np.float32)))
        if not (classes := self._package["classes"]):
            return {"prediction": values}
        if self._spec["label"]["task"] == "binary":
            probability, chosen = values[:, 1], (values[:, 1] >= self._spec["threshold"]).astype(int)
        else:
            probability, chosen = values.max(axis=1), values.argmax(axis=1)
        return {"prediction": tf.gather(classes, chosen).numpy(), "probability": probability}

    def _tensor(self, name: str, column: np.ndarray, dtype: tf.DType) -> tf.Tensor:
        if self._user_call and self._types[name] == "timestamp":
            times = [pd.to_datetime(cell, utc=True) for cell in column.flat]
            seconds = [
                each and (f"{each:%Y-%m-%d %H:%M:%S}" if dtype == tf.string else each.value // 10**9) for each in times
            ]
            column = np.array(seconds, object).reshape(column.shape)
        if dtype == tf.string:
            return tf.constant([_text(cell) for cell in column.flat], tf.string, column.shape)
        if dtype.is_integer and not all(cell is not None and float(cell).is_integer() for cell in column.flat):
            raise _refusal(f"The model takes {name} as whole numbers, none of which may be missing.")
        return tf.constant(column.astype(dtype.as_numpy_dtype))

    def _examples(self, columns: Mapping[str, np.ndarray], types: Mapping[str, str]) -> list[bytes]:
        examples = [tf.train.Example() for _ in next(iter(columns.values()))]
        for name, column in columns.items():
            field, dtype = _EXAMPLE_TYPES[types[name]]
            rows = np.flatnonzero(pd.notna(column)) if column.ndim == 1 else np.arange(len(column))
            for row, values in zip(rows, self._tensor(name, column[rows], dtype).numpy(), strict=True):
                feature = examples[row].features.feature[name]
                getattr(feature, field).value.extend(values.tolist() if column.ndim > 1 else [values])
        return [each.SerializeToString() for each in examples]

    def _without_gaps(self, windows: np.ndarray) -> np.ndarray:
        return windows.take(gap_sources(pd.notna(windows))) if windows.ndim == 2 else windows


_EXAMPLE_TYPES = {
    "BYTES": ("bytes_list", tf.string),
    "INT": ("int64_list", tf.int64),
    "FLOAT": ("float_list", tf.float32),
}


def _flat(values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), np.prod(values.shape[1:], dtype=int))


def _refusal(message: str) -> Exception:
    """MLflow's server passes the message of no other kind of error on to its client."""
    from mlflow.exceptions import MlflowException

    return MlflowException.invalid_parameter_value(message)


def _text(cell: Any) -> str | bytes:
    if cell is None or isinstance(cell, str | bytes):
        return cell or ""
    if isinstance(cell, bool | np.bool_):
        return str(cell).lower()
    # pandas makes floats of whole numbers when one is missing.
    return str(int(cell)) if isinstance(cell, float | np.floating) and float(cell).is_integer() else str(cell)


def _load_pyfunc(folder: str) -> Pyfunc:
    return Pyfunc(Path(folder))
