"""Tells people about a rejection, an anomaly, a promotion or an alert, through any Airflow notifier."""

import copy
import datetime as dt
import logging
from collections.abc import Callable, Sequence
from typing import Any, Literal, cast

from airflow.sdk import BaseNotifier, Context

from mlcore_airflow.links import report_url

Notifier = Callable[[Any], None]
Notifiers = Notifier | Sequence[Notifier] | None
Event = Literal["rejection", "anomaly", "promotion", "warning", "decay"]

_HEADLINES = {
    "rejection": "version {version} was rejected",
    "anomaly": "the run for {date} stopped at bad data",
    "warning": "the run for {date} goes on with unusual data",
    "decay": "version {version} needs attention",
    "promotion": "version {version} is live",
}

log = logging.getLogger(__name__)


def notify(
    notifiers: Notifiers, context: Context, date: dt.date, event: Event, reason: str, version: int | None = None
) -> bool:
    """Call each notifier with the task's context, in which `mlcore` describes the event. False if any failed."""
    name = context["task"].pipeline.name  # type: ignore[union-attr]
    link = report_url(context["dag"].dag_id, name, context["run_id"])
    headline = f"{name}: {_HEADLINES[event].format(version=version, date=date)}"
    notice = {
        "event": event,
        "pipeline": name,
        "date": date.isoformat(),
        "version": version,
        "headline": headline,
        "reason": reason,
        "link": link,
        "message": f"{headline}. {reason}\n{link}",
    }
    delivered = True
    for notifier in [notifiers] if callable(notifiers) else notifiers or []:
        # A notifier overwrites its templates with what they render to. Used twice, it would render the reason.
        fresh = copy.copy(notifier) if isinstance(notifier, BaseNotifier) else notifier
        try:
            fresh(cast(Context, {**context, "mlcore": notice}))
        except Exception:
            log.exception("A notifier failed. The run is not affected.")
            delivered = False
    return delivered
