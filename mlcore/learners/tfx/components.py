"""What a trainer module takes from mlcore, under the names that TFX gives it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from google.protobuf import text_format

from mlcore.environment import heavy_imports
from mlcore.storage import locate

with heavy_imports():
    from tfx_bsl.tfxio.dataset_options import RecordBatchesOptions, TensorFlowDatasetOptions


class DataAccessor:
    """Reads `train_files` and `eval_files` through tfx-bsl, as TFX does."""

    data_view_decode_fn = None

    def tf_dataset_factory(self, file_pattern: list[str], options: TensorFlowDatasetOptions, schema: Any) -> Any:
        """A `tf.data.Dataset` of batches, parsed as the schema says."""
        return self._source(file_pattern, schema).TensorFlowDataset(options)

    def record_batch_factory(
        self, file_pattern: list[str], options: RecordBatchesOptions, schema: Any = None
    ) -> Iterator[Any]:
        """Arrow record batches, with a list in each cell."""
        return iter(self._source(file_pattern, schema).RecordBatches(options))

    @staticmethod
    def _source(file_pattern: list[str], schema: Any) -> Any:
        with heavy_imports():
            from tfx_bsl.tfxio.tf_example_record import TFExampleRecord

        return TFExampleRecord(file_pattern, schema=schema, telemetry_descriptors=["mlcore"])


@dataclass
class FnArgs:
    """The argument of `run_fn` and `tuner_fn`. Every path is on this machine, also where `root` is a bucket."""

    train_files: list[str] = field(default_factory=list)
    eval_files: list[str] = field(default_factory=list)
    train_steps: int | None = None
    eval_steps: int | None = None
    schema_path: str | None = None
    schema_file: str | None = None
    transform_graph_path: str | None = None
    transform_output: str | None = None
    data_accessor: DataAccessor = field(default_factory=DataAccessor)
    working_dir: str | None = None
    serving_model_dir: str | None = None
    eval_model_dir: str | None = None
    model_run_dir: str | None = None
    base_model: str | None = None
    hyperparameters: dict[str, Any] | None = None
    """For `keras_tuner.HyperParameters.from_config`."""
    custom_config: dict[str, Any] | None = None


class TunerFnResult(NamedTuple):
    tuner: Any
    fit_kwargs: dict[str, Any]


def parse_pbtxt_file(file_name: str, message: Any) -> Any:
    """Fill `message` from a protocol buffer in text form, such as the schema, and return it."""
    return text_format.Parse(locate(file_name).read_bytes().decode(), message)
