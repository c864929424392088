"""Batch prediction: scores files with a version or a checkpoint."""

import os
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.data.columns.declared import Column
from mlcore.data.readers.rows import BadRow
from mlcore.data.readers.settings import prediction_settings
from mlcore.data.writers import check_writable_format, write_tables
from mlcore.errors import ConfigError
from mlcore.records.base import Record
from mlcore.records.model import SPEC_FILE, ModelSpec
from mlcore.serving.anomalies import InputCheck
from mlcore.serving.batch.forecasts import predict_steps
from mlcore.serving.batch.inputs import check_bad_rows, find_input, list_bad_rows
from mlcore.serving.batch.rows import predict_rows
from mlcore.serving.batch.shards import Shard
from mlcore.serving.model_choice import choose_model
from mlcore.storage import locate_given


class Predicted(Record):
    """What `predict_file` returns and `mlcore predict --json` prints."""

    output: str
    rows: int
    bad_rows: int
    version: int | None
    checkpoint: int | None
    model_path: str
    neutralised_cells: int = 0
    """Cells of CSV or TSV output that got a `'` before them, because a spreadsheet would run them."""


def predict_file(
    config: Pipeline,
    input: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    version: int | None = None,
    checkpoint: int | None = None,
    shard: str | None = None,
    keep_formulas: bool = False,
) -> Predicted:
    """Score `input`, a file, folder or pattern, with the live model or the one named. `shard` reads `I/N`."""
    target = locate_given(output)
    check_writable_format(target)
    part = Shard.parse(shard)
    files = find_input(locate_given(input).url)
    if any(Path(file.url).resolve() == Path(target.url).resolve() for file in files):
        raise ConfigError(f"The output {target} is also an input. Write it somewhere else.")
    version, model = choose_model(config, version, checkpoint)
    spec = ModelSpec.read(model / SPEC_FILE)
    check = InputCheck(spec, model)
    if spec.windowing:
        schema, scored = predict_steps(config, files, model, spec, part, check)
    else:
        # The pipeline file may have changed since the model was made.
        columns = [
            Column(name=each.name, type=each.type, shape=each.shape or None).read_as(config.features.get(each.name))
            for each in spec.inputs
        ]
        schema, scored = predict_rows(config, files, prediction_settings(config, columns), model, spec, part, check)
    rows = 0
    bad: list[BadRow] = []

    def tables() -> Iterator[pa.Table]:
        nonlocal rows
        for table, rejected in scored:
            rows += table.num_rows
            bad.extend(rejected)
            check_bad_rows(bad, config.data.max_bad_rows)
            yield table
        check.conclude(config.predict.on_anomaly)
        list_bad_rows(bad, target)

    neutralised = write_tables(target, schema, tables(), keep_formulas)
    return Predicted(
        output=target.url,
        rows=rows,
        bad_rows=len(bad),
        version=version,
        checkpoint=checkpoint,
        model_path=model.url,
        neutralised_cells=neutralised,
    )


__all__ = ["Predicted", "predict_file"]
