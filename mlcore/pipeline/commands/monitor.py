"""Brings the served model's whole daily history up to date."""

import datetime as dt

from mlcore.config import Pipeline
from mlcore.data.sources.partitions import refresh_window
from mlcore.evaluation.metric_names import check_metric_names
from mlcore.monitoring.serving import ServedVersions
from mlcore.pipeline.stages.monitor import status_on
from mlcore.pipeline.stages.runner import run_monitor
from mlcore.records.monitoring import Monitored
from mlcore.registry.log import Registry
from mlcore.storage.workspace import Workspace

_LONGEST_STRETCH = dt.timedelta(days=400)
"""Days so long after the newest version are not looked for, as when old data is replayed and no date is given."""


def monitor_through(config: Pipeline, date: dt.date) -> Monitored:
    """A night looks only at its window. This also looks at every earlier day that was served."""
    check_metric_names(config, config.module_file is not None)
    state = Registry(Workspace.of(config)).state()
    first = ServedVersions(state, config.schedule).first_day
    if first and state.latest_live_date:
        refresh_window(config, date, looking=True)
        last = min(date, state.latest_live_date + _LONGEST_STRETCH)
        # Never narrower: a short window implies another split, which a history or an outcome refuses.
        wide = config.data.model_copy(update={"window_days": max((last - first).days + 1, config.data.window_days)})
        run_monitor(config.model_copy(update={"data": wide}), last)
        if last < date:
            run_monitor(config, date)
    return status_on(config, date)
