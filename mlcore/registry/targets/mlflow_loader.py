"""An mlcore export as an MLflow `python_function`. This file is copied into each model, and needs no mlcore.

`predict` takes a DataFrame, or a dict of columns, and returns the columns that `mlcore predict` adds. A forecast takes
and returns a dict of its signature's arrays.
"""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

_ROWS_A_CALL = 8192


class Export:
    def __init__(self, folder: str) -> None:
        self._spec = json.loads(Path(folder, "assets.extra/mlcore_spec.json").read_bytes())
        self._loaded = tf.saved_model.load(folder)
        self._signature = self._loaded.signatures[self._spec["signature"]]
        self._arguments = self._signature.structured_input_signature[1]

    def predict(self, model_input: Any, params: Any = None) -> Any:
        names, label = [each["name"] for each in self._spec["inputs"]], self._spec["label"]
        rows = pd.DataFrame(model_input) if isinstance(model_input, list) else model_input
        if absent := [name for name in names if name not in rows]:
            raise ValueError(f"The input lacks {', '.join(absent)}. The model takes {', '.join(names)}.")
        cells = {name: _cells(rows[name]) for name in names}
        for name in (each["name"] for each in self._spec["inputs"] if each["type"] == "tags"):
            if cells[name].ndim == 1 and any(cells[name]):
                raise ValueError(f"{name} takes a list of tags in each row. Split the texts.")
        parts = [
            self._outputs({name: column[start : start + _ROWS_A_CALL] for name, column in cells.items()})
            for start in range(0, len(cells[names[0]]) or 1, _ROWS_A_CALL)
        ]
        outputs = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        prediction = outputs["prediction"]
        if label["task"] == "forecast":
            return outputs
        if label["classes"]:
            classes = [each.decode() for each in prediction] if prediction.dtype.kind in "OS" else prediction
            columns = {"prediction": classes, "probability": outputs["probability"]}
        elif label["shape"]:
            columns = {f"prediction_{name}": prediction[:, index] for index, name in enumerate(label["names"])}
        else:
            columns = {"prediction": prediction}
        return pd.DataFrame(columns, index=rows.index if isinstance(rows, pd.DataFrame) else None)

    def _outputs(self, cells: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        call = self._spec.get("call")
        if call is None or call["takes"] == "tensors":
            columns = {each.get("argument") or each["name"]: cells[each["name"]] for each in self._spec["inputs"]}
            inputs = {name: _tensor(columns[name], wanted.dtype) for name, wanted in self._arguments.items()}
        else:
            ((name, wanted),) = self._arguments.items()
            is_examples = call["takes"] == "examples"
            inputs = {name: _examples(cells, call["types"]) if is_examples else self._stacked(cells, wanted.dtype)}
        inputs = {name: _shaped(tensor, self._arguments[name]) for name, tensor in inputs.items()}
        outputs = {name: tensor.numpy() for name, tensor in self._signature(**inputs).items()}
        return outputs if call is None else self._from_user_model(outputs[self._spec["output"]], call)

    def _stacked(self, cells: dict[str, np.ndarray], dtype: tf.DType) -> tf.Tensor:
        tensors = [_tensor(column, dtype) for column in cells.values()]
        if self._spec["label"]["task"] == "forecast":
            return tf.stack(tensors, axis=-1)
        return tf.concat([tf.reshape(each, [len(each), -1]) for each in tensors], axis=1)

    def _from_user_model(self, output: np.ndarray, call: dict[str, Any]) -> dict[str, np.ndarray]:
        """A `run_fn`'s signature returns bare numbers, in an order of its own."""
        label, values = self._spec["label"], output.reshape(len(output), -1).astype(np.float32)
        if not label["classes"]:
            return {"prediction": values.reshape(len(values), *label["shape"])}
        is_single = values.shape[1] == 1
        if call["logits"]:
            values = (tf.sigmoid(values) if is_single else tf.nn.softmax(values)).numpy()
        values = (np.hstack([1 - values, values]) if is_single else values)[:, call["columns"]]
        if label["task"] == "binary":
            probability, chosen = values[:, 1], (values[:, 1] >= self._spec["threshold"]).astype(int)
        else:
            probability, chosen = values.max(axis=1), values.argmax(axis=1)
        numbered = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", each) for each in label["classes"])
        classes = np.array([int(each) if numbered else each.encode() for each in label["classes"]])
        return {"prediction": classes[chosen], "probability": probability}


def _cells(column: Any) -> np.ndarray:
    """An array of objects, with None for what is missing. Lists of unequal length are filled up with it."""
    values = list(column)
    if any(np.ndim(value) for value in values):
        lists = [list(value) if np.ndim(value) else [] for value in values]
        width = max(map(len, lists))
        values = [[*each, *[None] * (width - len(each))] for each in lists]
    cells = np.array(values, dtype=object)
    cells[pd.isna(cells)] = None
    return cells


def _tensor(cells: np.ndarray, dtype: tf.DType) -> tf.Tensor:
    if dtype == tf.string:
        return tf.constant([_text(cell) for cell in cells.flat], tf.string, cells.shape)
    return tf.constant(cells.astype(dtype.as_numpy_dtype))


def _text(cell: Any) -> str | bytes:
    if cell is None or isinstance(cell, str | bytes):
        return cell or ""
    if isinstance(cell, bool | np.bool_):
        return str(cell).lower()
    # pandas makes floats of whole numbers when one is missing.
    return str(int(cell)) if isinstance(cell, float | np.floating) and float(cell).is_integer() else str(cell)


def _shaped(tensor: tf.Tensor, wanted: tf.TensorSpec) -> tf.Tensor:
    """Such as [batch, 1] for [batch]."""
    if wanted.shape.is_compatible_with(tensor.shape):
        return tensor
    return tf.reshape(tensor, [len(tensor), *(-1 if size is None else size for size in wanted.shape[1:])])


def _examples(cells: dict[str, np.ndarray], types: dict[str, str]) -> tf.Tensor:
    serialized = []
    for row in zip(*cells.values(), strict=True):
        example = tf.train.Example()
        for name, cell in zip(cells, row, strict=True):
            feature = example.features.feature[name]
            for value in (each for each in np.ravel(np.array(cell, dtype=object)) if each is not None):
                if types[name] == "BYTES":
                    feature.bytes_list.value.append(tf.compat.as_bytes(_text(value)))
                elif types[name] == "INT":
                    feature.int64_list.value.append(int(value))
                else:
                    feature.float_list.value.append(float(value))
        serialized.append(example.SerializeToString())
    return tf.constant(serialized, tf.string)


def _load_pyfunc(folder: str) -> Export:
    return Export(folder)
