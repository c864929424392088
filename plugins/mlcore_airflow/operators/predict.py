"""Scores a file with a pipeline's model."""

import sys
import tempfile
from pathlib import Path
from typing import Any

from airflow.sdk import Context

from mlcore.errors import ConfigError, DataError, MlcoreError
from mlcore.processes import Process
from mlcore.registry.log import Registry
from mlcore.storage.workspace import Workspace
from mlcore_airflow.assets import live_model
from mlcore_airflow.operators.base import PipelineOperator
from mlcore_airflow.pipelines import PipelineSource

_ERROR_OF_STATUS = {error.exit_status: error for error in (ConfigError, DataError)}


class PredictOperator(PipelineOperator):
    """Runs `mlcore predict` in a fresh interpreter on the worker. Relative paths start at the DAG file's folder.

    :param input_path: The rows to score. (templated)
    :param query: SQL on `data.connection` that gives them instead. (templated)
    :param date: That query's `:date`. Alone, it scores that day of `data.query`. (templated)
    :param output_path: The file to write; its ending chooses the format. (templated)
    :param version: The version to use. Default: the one whose promotion started this DAG run, unless it has been
        withdrawn since, and else the live one. (templated)
    :param checkpoint: A checkpoint to use in place of a version. (templated)
    :param shard: `I/N` scores one of N parts of the input. (templated)
    :param keep_formulas: Write cells that a spreadsheet would run as they are.
    """

    step = "predict"
    template_fields = ("input_path", "query", "date", "output_path", "version", "checkpoint", "shard")

    def __init__(
        self,
        *,
        config: PipelineSource,
        output_path: str,
        input_path: str | None = None,
        query: str | None = None,
        date: str | None = None,
        version: int | str | None = None,
        checkpoint: int | str | None = None,
        shard: str | None = None,
        keep_formulas: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(config=config, **kwargs)
        self.input_path = input_path
        self.query = query
        self.date = date
        self.output_path = output_path
        self.version = version
        self.checkpoint = checkpoint
        self.shard = shard
        self.keep_formulas = keep_formulas
        self._process: Process | None = None

    def execute(self, context: Context) -> dict[str, Any]:
        folder = Path(context["dag"].fileloc).absolute().parent
        options = {
            "input": self.input_path and _address(self.input_path, folder),
            "query": self.query,
            "date": self.date,
            "output": _address(self.output_path, folder),
            "version": self.version or None,
            "checkpoint": self.checkpoint,
            "shard": self.shard,
        }
        python = self.pipeline.placement(self.step).python or sys.executable
        with self.running() as environment, tempfile.TemporaryDirectory() as scratch:
            if not (self.version or self.checkpoint):
                options["version"] = self._promoted_version(context)
            # The settings may have come as an object. JSON is YAML, and the paths in it are absolute by now.
            settings = Path(scratch, "pipeline.yaml")
            settings.write_text(self.pipeline.model_dump_json(context={"is_file": True}), encoding="utf-8")
            command = [python, "-m", "mlcore", "predict", str(settings)]
            command += [f"--{name}={value}" for name, value in options.items() if value is not None]
            command += ["--keep-formulas"] * self.keep_formulas
            self._process = Process(command, on_line=self.log_line, env=environment)
            if status := self._process.wait():
                error = _ERROR_OF_STATUS.get(status, MlcoreError)
                raise error(f"mlcore predict {self._process.describe_ending()}")
        return options

    def _promoted_version(self, context: Context) -> Any:
        """Taken from the event, so that all shards use one model even if the next goes live meanwhile."""
        events = context["triggering_asset_events"].get(live_model(self.pipeline.name))
        version = max(events, key=lambda event: event.timestamp).extra.get("version") if events else None
        if version and version in Registry(Workspace.of(self.pipeline)).state().withdrawn:
            self.log.warning("Version %s has been withdrawn since it started this run. The live one is used.", version)
            return None
        return version

    def on_kill(self) -> None:
        if self._process:
            self._process.cancel()


def _address(path: str, folder: Path) -> str:
    return path if "://" in str(path) else str(folder / Path(path).expanduser())
