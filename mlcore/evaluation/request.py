"""A TF Serving request made from a test row."""

import datetime as dt
import json
from typing import Any

import pyarrow as pa

from mlcore.data.columns import tensors_of
from mlcore.records.model import InputSpec, ModelSpec

_ROWS_TRIED = 20


def sample_request(table: pa.Table, spec: ModelSpec) -> str | None:
    """The JSON body of a REST call. None for a model that the user's `run_fn` saved, which has inputs of its own."""
    if spec.family == "tfx" or not table.num_rows:
        return None
    rows = table.select([each.name for each in spec.inputs]).slice(0, _ROWS_TRIED).to_pylist()
    fullest = min(rows, key=lambda row: list(row.values()).count(None))
    instance = {each.name: _plain(fullest[each.name], each, each.shape) for each in spec.inputs}
    return json.dumps({"instances": [instance]}, ensure_ascii=False)


def _plain(value: Any, spec: InputSpec, shape: list[int]) -> Any:
    if shape:
        return [_plain(item, spec, shape[1:]) for item in value or [None] * shape[0]]
    if value is None:
        tensors = tensors_of(spec.type)
        return [tensors.missing_in_request] if tensors.takes_lists else tensors.missing_in_request
    if isinstance(value, dt.datetime):
        return value.isoformat()
    # The signature takes float32, whose further digits are noise.
    return float(f"{value:.7g}") if isinstance(value, float) else tensors_of(spec.type).in_json(value)
