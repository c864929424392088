"""Compares a version on trial with the live one, on the trial's traffic. Imports nothing heavy."""

import math

from mlcore.monitoring.history import History
from mlcore.records.monitoring import Traffic, TrialComparison, TrialSide, TrialTraffic, VersionScore
from mlcore.registry.state import State
from mlcore.serving.score_log import ScoreLog
from mlcore.storage.workspace import Workspace


def compare_trial(workspace: Workspace, state: State) -> TrialComparison | None:
    """None if no trial is running. The counts come from the servers, and the scores from the monitor's last run."""
    trial, live = state.trial, state.live_version
    if trial is None or live is None:
        return None
    folder, latest = ScoreLog(workspace).trial_counts(trial), History(workspace).latest()
    counts = [TrialTraffic.read(folder / name).versions for name in folder.children() if name.endswith(".json")]
    days = [day for day in (latest.days if latest else []) if day.metric == live.metric]
    scores = [each for day in days for each in day.versions if each.trial == trial.position and each.score is not None]

    def side(number: int) -> TrialSide:
        traffic = sum((each[number] for each in counts if number in each), Traffic())
        return _side(number, traffic, [each for each in scores if each.version == number])

    direction = days[-1].direction if scores else None
    return TrialComparison(metric=live.metric, direction=direction, live=side(live.number), tried=side(trial.version))


def _side(version: int, traffic: Traffic, days: list[VersionScore]) -> TrialSide:
    rows, has_margins = sum(day.rows for day in days), all(day.margin is not None for day in days)
    return TrialSide(
        version=version,
        rows=traffic.rows,
        failed=traffic.failed,
        mean=traffic.total / traffic.rows if traffic.rows else None,
        milliseconds=1000 * traffic.seconds / traffic.calls if traffic.calls else None,
        labelled=rows,
        score=sum((day.score or 0) * day.rows for day in days) / rows if rows else None,
        margin=math.hypot(*((day.margin or 0) * day.rows for day in days)) / rows if rows and has_margins else None,
    )
