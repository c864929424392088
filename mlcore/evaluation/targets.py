"""Turns the columns of an example table into the arrays that metrics take."""

import numpy as np
import pyarrow as pa

from mlcore.records.model import LabelSpec
from mlcore.tasks import task_of


def encode_targets(column: pa.Array | pa.ChunkedArray, label: LabelSpec) -> np.ndarray:
    return task_of(label).targets(column)
