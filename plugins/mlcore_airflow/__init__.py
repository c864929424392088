"""Airflow operators and the DAG factory for mlcore pipelines.

Airflow imports this package while it is itself starting, to read the provider's description. So nothing is imported
here until it is asked for.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mlcore_airflow.assets import daily_scores as daily_scores
    from mlcore_airflow.assets import live_model as live_model
    from mlcore_airflow.factory import retraining_dag as retraining_dag
    from mlcore_airflow.form import trigger_params as trigger_params
    from mlcore_airflow.operators.actions import AcceptDayOperator as AcceptDayOperator
    from mlcore_airflow.operators.actions import PinOperator as PinOperator
    from mlcore_airflow.operators.actions import RollbackOperator as RollbackOperator
    from mlcore_airflow.operators.actions import UnpinOperator as UnpinOperator
    from mlcore_airflow.operators.approval import ApproveModelOperator as ApproveModelOperator
    from mlcore_airflow.operators.monitoring import DecideOperator as DecideOperator
    from mlcore_airflow.operators.monitoring import MonitorOperator as MonitorOperator
    from mlcore_airflow.operators.planning import PlanOperator as PlanOperator
    from mlcore_airflow.operators.planning import WaitForDataSensor as WaitForDataSensor
    from mlcore_airflow.operators.predict import PredictOperator as PredictOperator
    from mlcore_airflow.operators.scoring import ScoreDayOperator as ScoreDayOperator
    from mlcore_airflow.operators.scoring import WaitForRowsSensor as WaitForRowsSensor
    from mlcore_airflow.operators.stages import EvaluateOperator as EvaluateOperator
    from mlcore_airflow.operators.stages import ExportOperator as ExportOperator
    from mlcore_airflow.operators.stages import PublishOperator as PublishOperator
    from mlcore_airflow.operators.stages import RefitOperator as RefitOperator
    from mlcore_airflow.operators.stages import RejudgeOperator as RejudgeOperator
    from mlcore_airflow.operators.stages import RetentionOperator as RetentionOperator
    from mlcore_airflow.operators.stages import SelectCheckpointOperator as SelectCheckpointOperator
    from mlcore_airflow.operators.stages import TrainOperator as TrainOperator
    from mlcore_airflow.operators.stages import TransformOperator as TransformOperator
    from mlcore_airflow.operators.stages import TuneOperator as TuneOperator
    from mlcore_airflow.operators.stages import ValidateOperator as ValidateOperator
    from mlcore_airflow.pipelines import load_pipeline as load_pipeline
    from mlcore_airflow.timetable import DayTimetable as DayTimetable

_MODULE_OF = {
    "AcceptDayOperator": "operators.actions",
    "ApproveModelOperator": "operators.approval",
    "DayTimetable": "timetable",
    "DecideOperator": "operators.monitoring",
    "EvaluateOperator": "operators.stages",
    "ExportOperator": "operators.stages",
    "PinOperator": "operators.actions",
    "MonitorOperator": "operators.monitoring",
    "PlanOperator": "operators.planning",
    "PredictOperator": "operators.predict",
    "PublishOperator": "operators.stages",
    "RefitOperator": "operators.stages",
    "RejudgeOperator": "operators.stages",
    "RetentionOperator": "operators.stages",
    "RollbackOperator": "operators.actions",
    "ScoreDayOperator": "operators.scoring",
    "SelectCheckpointOperator": "operators.stages",
    "TrainOperator": "operators.stages",
    "TransformOperator": "operators.stages",
    "TuneOperator": "operators.stages",
    "UnpinOperator": "operators.actions",
    "ValidateOperator": "operators.stages",
    "WaitForDataSensor": "operators.planning",
    "WaitForRowsSensor": "operators.scoring",
    "daily_scores": "assets",
    "live_model": "assets",
    "load_pipeline": "pipelines",
    "retraining_dag": "factory",
    "trigger_params": "form",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
