"""Settings for where each stage runs."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from mlcore.config.base import FreeForm, KeyOf, Name, Section
from mlcore.config.launchers import LAUNCHERS, LauncherSettings

_Stage = Literal["validate", "transform", "tune", "train", "select", "export", "evaluate", "refit", "publish"]
STAGE_ORDER: tuple[str, ...] = get_args(_Stage)
"""The stages that follow the plan. The runner, the commands, the DAG and the report all take their order from here."""
StageName = Literal["default", _Stage, "monitor", "predict"]
PLACED_LIKE = {
    "snapshot": "validate",
    "decide": "validate",
    "refit": "train",
    "rejudge": "evaluate",
    "monitor": "evaluate",
    "predict": "evaluate",
}
"""Steps that take the settings of another stage, where they have none of their own."""


class Beam(Section):
    args: list[str] = Field(default_factory=list)
    """Options for every Beam pipeline, such as `--runner=DataflowRunner`. Default: run in this process."""


class Placement(*LAUNCHERS.values()):  # type: ignore[misc]
    # The keys of all launchers lie side by side, so that `stages.default` can hold them whichever a stage chooses.
    launcher: Annotated[str, KeyOf(LAUNCHERS)] | None = None
    """What starts the stage. Default: `local`, a process on this machine."""
    pool: Name | None = None
    """The Airflow pool of the stage's task."""
    queue: Name | None = None
    """The Airflow queue of the stage's task."""
    executor: Name | None = None
    """The Airflow executor of the stage's task."""
    executor_config: FreeForm | None = None
    """Airflow's `executor_config` for the stage's task."""

    @property
    def launcher_settings(self) -> LauncherSettings:
        """The keys that the chosen launcher reads."""
        settings = LAUNCHERS[self.launcher or "local"]
        return settings(**{key: getattr(self, key) for key in settings.model_fields})
