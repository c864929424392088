"""What a TFX trainer module imports in place of `tfx`.

`from mlcore import tfx` replaces `from tfx import v1 as tfx`, and each class can also be imported from here.
"""

from mlcore.learners.tfx import components
from mlcore.learners.tfx.components import (
    DataAccessor,
    FnArgs,
    RecordBatchesOptions,
    TensorFlowDatasetOptions,
    TunerFnResult,
)

# The two names under which TFX has `parse_pbtxt_file`.
utils = io_utils = components

__all__ = [
    "DataAccessor",
    "FnArgs",
    "RecordBatchesOptions",
    "TensorFlowDatasetOptions",
    "TunerFnResult",
    "components",
    "io_utils",
    "utils",
]
