"""Removes what the pipeline no longer has to keep."""

from airflow.sdk import Context

from mlcore.pipeline.commands.gc import collect
from mlcore_airflow.links import ReportLink
from mlcore_airflow.operators.base import PipelineOperator


class RetentionOperator(PipelineOperator):
    """Does what `mlcore gc` does, by the pipeline file's `retention`."""

    step = "retention"
    operator_extra_links = (ReportLink(),)

    def execute(self, context: Context) -> None:
        with self.running():
            collected = collect(self.pipeline)
        self.log.info(
            "Removed %d files and folders, which freed %.1f MB.", len(collected.removals), collected.size / 1e6
        )
