"""How raw rows become the TFRecords that a `run_fn` reads."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from mlcore.learners.preprocessing import Preprocessor
from mlcore.learners.setup import Setup
from mlcore.learners.tfx.process import in_own_interpreter
from mlcore.records.data import SplitName
from mlcore.records.training import Transformed
from mlcore.records.validation import SCHEMA, Validated
from mlcore.runs.run import Run
from mlcore.storage import Location
from mlcore.storage.outputs import Output

if TYPE_CHECKING:
    import pyarrow as pa


class ModulePreprocessor(Preprocessor):
    def key(self, run: Run) -> Any:
        config, schema = run.config, (run.output("validate", Validated).files / SCHEMA).read_bytes().decode()
        return schema, config.train.examples, config.train.custom_config, config.model.keras

    def transform(self, run: Run, folder: Location) -> Transformed:
        from mlcore.data.run_splits import splits_of

        config, validated = run.config, run.output("validate", Validated).files / SCHEMA
        user_schema, setup = (
            run.plan.attachments.get(config.validation.schema_file or "", ""),
            Setup(config, run.plan.code),
        )
        transformed: Transformed = in_own_interpreter(
            config, "transform", setup, splits_of(run), validated, user_schema, folder
        )
        return transformed

    def with_label(self, transformed: Output[Transformed], table: "pa.Table") -> "pa.Table":
        from mlcore.learners.tfx import graph

        outputs = graph.load_module_graph((transformed.files / "graph").url).apply(table)
        table, has_label = graph.with_label(table, outputs, transformed.value.label)
        return table.filter(has_label)

    def rows(self, run: Run, split: SplitName) -> Iterator["pa.Table"]:
        from mlcore.learners.tfx.records import plain_table, read_records

        transformed, schema = run.output("transform", Transformed), _examples_schema(run)
        for file in transformed.value.files[split]:
            for batch in read_records(transformed.files / file.name, schema):
                yield plain_table(batch, schema)

    def describe(self, run: Run) -> dict[str, Any]:
        from mlcore.learners.tfx.schema import RAW_SCHEMA, read_schema, summary

        raw = read_schema(run.output("transform", Transformed).files / RAW_SCHEMA)
        return {"raw": summary(raw), "transformed": summary(_examples_schema(run))}


def _examples_schema(run: Run) -> Any:
    from mlcore.learners.tfx.schema import RAW_SCHEMA, TRANSFORMED_SCHEMA, read_schema

    is_raw = run.config.train.examples == "raw" or not run.plan.defines("preprocessing_fn")
    return read_schema(run.output("transform", Transformed).files / (RAW_SCHEMA if is_raw else TRANSFORMED_SCHEMA))
