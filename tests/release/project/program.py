"""A program written against the release, which uses each name of `mlcore` and `mlcore.tfx`."""

import datetime as dt
import json
from pathlib import Path

from tensorflow_metadata.proto.v0 import schema_pb2

import mlcore
from mlcore import tfx

config = mlcore.load_config(Path("by_key.yaml"), overrides={"train.seed": 1}, root="store")
assert config == mlcore.load_config(path="by_key.yaml", overrides=[f"train.seed={config.train.seed}"])
result = mlcore.run(config=config, date=dt.date(2024, 3, 6), promote=True, skip_gate=True)
assert isinstance(result, mlcore.RunResult)
assert Path(result.model_path, "saved_model.pb").is_file() and Path(result.report_path).is_file()
assert (result.date, result.status, result.went_live) == (dt.date(2024, 3, 6), "live", True)
assert (result.base_model, result.partitions, result.left_out) == (None, [], [])
assert result.reason and result.evaluation and result.steps and result.rows["train"] and "bias" in result.metrics
assert result.stages["train"].seconds > 0 and not result.stages["train"].cached

for date, expected in (("yesterday", mlcore.ConfigError), ("2020-01-01", mlcore.DataError)):
    try:
        mlcore.run("shop.yaml", date)
    except mlcore.MlcoreError as error:
        assert isinstance(error, expected)
    else:
        raise AssertionError(f"The run for {date} did not fail.")

Path("tiny.pbtxt").write_text('feature { name: "size" type: FLOAT }')
for module in (tfx.utils, tfx.io_utils):
    assert module.parse_pbtxt_file("tiny.pbtxt", schema_pb2.Schema()).feature[0].name == "size"
arguments = tfx.FnArgs(train_files=["a"], eval_files=[], train_steps=1, custom_config={}, serving_model_dir="b")
assert isinstance(arguments.data_accessor, tfx.DataAccessor) and tfx.components.FnArgs is tfx.FnArgs
assert tfx.TunerFnResult(tuner=None, fit_kwargs={"epochs": 1}).fit_kwargs == {"epochs": 1}
assert tfx.TensorFlowDatasetOptions(batch_size=2).batch_size == tfx.RecordBatchesOptions(batch_size=2).batch_size

print(json.dumps({"version": result.version, "baseline": result.baseline}))
