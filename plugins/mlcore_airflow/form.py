"""The trigger form, and what a DAG run's values in it ask for."""

import datetime as dt
import difflib
from dataclasses import dataclass
from typing import Any

from airflow.sdk import Context, Param

from mlcore.config import Pipeline
from mlcore.config.loading import with_form_overrides
from mlcore.config.schedule import Schedule
from mlcore.errors import ConfigError
from mlcore.runs.plan import Plan
from mlcore_airflow.timetable import DayTimetable, day_named

_SETTING_OF = {"window_days": "data.window_days", "epochs": "train.epochs"}
_PROMOTE_CHOICES = {"auto": "Yes, unless this is a backfill", "yes": "Yes, also in a backfill", "no": "No"}
_PROMOTE: dict[str, Any] = {
    "enum": list(_PROMOTE_CHOICES),
    "values_display": _PROMOTE_CHOICES,
    # The form's list cannot hold booleans, yet a script will say true or false. In draft 7 a validator reads `$ref`
    # alone, while the form reads the keys above.
    "$schema": "http://json-schema.org/draft-07/schema#",
    "$ref": "#/definitions/accepted",
    "definitions": {"accepted": {"enum": [*_PROMOTE_CHOICES, True, False, None]}},
}
_TEXT = {"type": "string"}
_HELP = {
    "date": "The last day of data. It overrules the logical date. Empty: the day that a scheduled run would take now. "
    "Leave it empty in a backfill.",
    "window_days": "Days of data to use, ending on the date. Empty: as in the pipeline file.",
    "accept": "The data has really changed: train on this day, and record that it was accepted.",
    "accept_date": "Accept this day instead, where the change began before the run's own day.",
    "accept_reason": "Kept with the acceptance, beside your name.",
    "epochs": "Most passes over the training rows. Empty: as in the pipeline file.",
    "overrides": "One key.path=value on each line, such as train.learning_rate=0.003. "
    "Paths, code and launchers cannot be changed here.",
    "promote": "A model that may not go live is still judged and recorded.",
    "skip_gate": "Pass the model whatever its scores. The version records that the gate was skipped.",
    "new_registry": "Go on although the versions of earlier runs are gone. The model is then compared with none.",
}


def trigger_params() -> dict[str, Param]:
    """The fields of the trigger form, for a DAG's `params`. Left as they are, they change nothing."""
    return {
        # With no section of its own, the date is in the one that the form opens with.
        "date": _field("string", "Date", _HELP["date"], format="date"),
        "window_days": _field("integer", "Window in days", _HELP["window_days"], section="Data", minimum=1),
        "accept": _field("boolean", "Accept the day's anomalies", _HELP["accept"], False, section="Data"),
        "accept_date": _field("string", "First day of the change", _HELP["accept_date"], section="Data", format="date"),
        "accept_reason": _field("string", "Why they are accepted", _HELP["accept_reason"], section="Data"),
        "epochs": _field("integer", "Epochs", _HELP["epochs"], section="Training", minimum=1),
        "overrides": _field("array", "Other settings", _HELP["overrides"], section="Training", items=_TEXT),
        "promote": _field("string", "May the model go live?", _HELP["promote"], "auto", section="Release", **_PROMOTE),
        "skip_gate": _field("boolean", "Skip the gate", _HELP["skip_gate"], False, section="Release"),
        "new_registry": _field("boolean", "Start a new registry", _HELP["new_registry"], False, section="Release"),
    }


def _field(kind: str, title: str, description: str, default: Any = None, **schema: Any) -> Param:
    """Allowing null keeps the form from marking the field as required."""
    return Param(default, description, schema={"type": [kind, "null"], "title": title, **schema})


@dataclass(frozen=True)
class Request:
    """What a DAG run asks for. It depends on no clock, so every task and every retry sees the same."""

    config: Pipeline
    date: dt.date
    promote: bool
    skip_gate: bool
    accept: bool | dt.date
    accept_reason: str
    new_registry: bool
    form: dict[str, Any]
    """The fields that differ from their defaults."""


def request_of(context: Context, config: Pipeline) -> Request:
    values = _checked_values(context)
    if overrides := values["overrides"]:
        config = with_form_overrides(config, [line for line in overrides if line.strip()])
    if settings := {key: values[field] for field, key in _SETTING_OF.items() if values[field] is not None}:
        config = with_form_overrides(config, settings)

    is_backfill = context["dag_run"].run_type == "backfill"
    if values["date"] and is_backfill:
        raise ConfigError("trigger form: a backfill would give this one date to all its runs. Leave the date empty.")
    return Request(
        config=config,
        date=dt.date.fromisoformat(values["date"]) if values["date"] else _day_of(context, config.schedule),
        promote=not is_backfill if values["promote"] in ("auto", None) else values["promote"] in ("yes", True),
        skip_gate=bool(values["skip_gate"]),
        accept=dt.date.fromisoformat(values["accept_date"]) if values["accept_date"] else bool(values["accept"]),
        accept_reason=values["accept_reason"] or "",
        new_registry=bool(values["new_registry"]),
        form={name: values[name] for name, field in trigger_params().items() if values[name] != field.value},
    )


def form_to_repeat(plan: Plan) -> dict[str, Any]:
    """The form's values that ask for the same run again."""
    values = {name: value for name, value in (plan.form or {}).items() if not name.startswith("accept")}
    # A backfill and a run from the command line say these without a form.
    if not plan.promote:
        values["promote"] = "no"
    if plan.skip_gate:
        values["skip_gate"] = True
    return {**values, "date": str(plan.date)}


def _checked_values(context: Context) -> dict[str, Any]:
    """Airflow checks only the Params that a DAG declares, and one wired by hand may declare none."""
    given = {**context["params"], **(context["dag_run"].conf or {})}
    fields = trigger_params()
    for name in given.keys() - fields.keys() - context["dag"].params.keys():
        if meant := difflib.get_close_matches(name, fields, n=1, cutoff=0.7):
            raise ConfigError(f"trigger form: there is no field {name!r}. Did you mean {meant[0]!r}?")
    values = {}
    for name, field in fields.items():
        try:
            values[name] = field.resolve(given[name]) if name in given else field.value
        except ValueError as error:
            raise ConfigError(f"trigger form: {name}: {str(error).splitlines()[0]}.") from None
    return values


def _day_of(context: Context, schedule: Schedule) -> dt.date:
    run = context["dag_run"]
    if run.partition_key:
        try:
            return dt.datetime.fromisoformat(run.partition_key).date()
        except ValueError:
            raise ConfigError(f"The partition key {run.partition_key!r} is no date. Use YYYY-MM-DD.") from None
    if run.logical_date is None:
        return schedule.default_date(run.run_after)
    if run.run_type == "scheduled" and not isinstance(context["dag"].timetable, DayTimetable):
        return schedule.default_date(run.run_after)
    if day := day_named(run.logical_date, schedule):
        return day
    # A trigger form fills in the present as the logical date.
    is_backfill = run.run_type == "backfill"
    return schedule.local_day(run.logical_date) if is_backfill else schedule.default_date(run.logical_date)
