"""One night of a task with the default model, and what each user of that model then gets."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

import mlcore
from mlcore.pipeline.commands.monitor import monitor_through
from mlcore.records.run import RunResult
from mlcore.registry.targets.mlflow_package import packaged
from mlcore.serving.standalone.pyfunc import Pyfunc
from mlcore.storage import locate
from tests.pipelines import LAST_DAY, days_ago, write_day, write_project


@dataclass
class Night:
    file: Path
    result: RunResult
    rows: pd.DataFrame
    """Those of the next day."""
    predicted: pd.DataFrame

    @classmethod
    def of(cls, folder, rows_of, **settings):
        file = write_project(folder, rows_of, **{"train": {"epochs": 8}} | settings)
        result = mlcore.run(file, LAST_DAY)
        assert (result.status, result.trained_through) == ("live", LAST_DAY), "the refitted model is served"
        write_day(folder, days_ago(-1), rows := rows_of(days_ago(-1)))
        return cls(file, result, rows, mlcore.predict(file, rows))

    @property
    def report(self):
        return Path(self.result.report_path).read_text(encoding="utf-8")

    def monitored(self):
        """The next day's metrics."""
        return monitor_through(mlcore.load_config(self.file), days_ago(-1)).days[-1].metrics

    def through_mlflow(self):
        with packaged(locate(self.result.model_path), "run") as folder:
            return Pyfunc(folder / "saved_model").predict(self.rows)
