"""The statistical baseline on test windows, which the report shows beside any forecast model."""

import numpy as np
import pyarrow as pa

from mlcore.data.ingest.pieces import flat_values
from mlcore.records.model import ModelSpec

_WINDOWS_AT_ONCE = 4096


def statistical_baseline(table: pa.Table, spec: ModelSpec) -> np.ndarray | None:
    """Shaped like the model's outputs. None if the table holds no windows."""
    if spec.windowing is None:
        return None
    from mlcore.features.transform.statistical import statistical_forecasts

    columns = [flat_values(table[name]).to_numpy(zero_copy_only=False) for name in spec.windowing.labels]
    history = np.stack(columns, axis=-1).reshape(table.num_rows, -1, len(columns))
    parts = [
        statistical_forecasts(history[start : start + _WINDOWS_AT_ONCE], spec.windowing, spec.label.point == "median")
        for start in range(0, len(history), _WINDOWS_AT_ONCE)
    ]
    values = np.concatenate([each.numpy()[..., 0] for each in parts])
    return np.where(
        (history < 0).any(axis=1, keepdims=True) | ~np.array(spec.label.never_negative or [False]),
        values,
        values.clip(0),
    )
