"""Writes a DAG's documentation from its pipeline file."""

from mlcore.config import Pipeline

_TASKS = {"binary": "Binary classifier", "multiclass": "Classifier", "regression": "Regression", "forecast": "Forecast"}
_FEATURES_SHOWN = 50


def summarize(pipeline: Pipeline) -> str:
    return f"{_TASKS[pipeline.task]} of {', '.join(pipeline.label)}, retrained by mlcore."[:500]


def describe(pipeline: Pipeline) -> str:
    """Markdown for the DAG's page."""
    sections = {
        "Data": _data(pipeline),
        "Features": _features(pipeline),
        "Going live": _release(pipeline),
        "When a run fails": [
            "The reason is the last line of the failed task's log. **Run report** on any task has the details.",
            "If the files were wrong, correct them and clear `plan` with its downstream tasks.",
            "If the data has really changed, trigger the day again with **Accept the day's anomalies**.",
        ],
    }
    lead = f"{_TASKS[pipeline.task]} of {_listed(pipeline.label)}. The **Models** page shows what is live."
    parts = [f"### {title}\n\n" + "\n".join(f"- {line}" for line in lines) for title, lines in sections.items()]
    return "\n\n".join([lead, *parts])


def _data(pipeline: Pipeline) -> list[str]:
    schedule = pipeline.schedule
    end = "the last day whose outcomes are known" if pipeline.outcome else "the run's date"
    window = f"the {pipeline.data.window_days} days that end on {end}" if pipeline.has_days else "all rows"
    starts = f"Runs at {_code(schedule.cron)} in {_code(schedule.timezone)}" if schedule.cron else "Runs on demand"
    lag = {0: "the same day", 1: "the day before"}.get(schedule.lag_days, f"the day {schedule.lag_days} days before")
    return [
        f"Reads {_code(pipeline.data.origin)}: {window}.",
        f"{starts}, for {lag}, and waits up to {schedule.wait_hours:g} hours for its files.",
        f"Stores everything under {_code(f'{pipeline.root}/{pipeline.name}')}.",
    ]


def _features(pipeline: Pipeline) -> list[str]:
    by_type: dict[str, list[str]] = {}
    for name, feature in pipeline.features.items():
        by_type.setdefault(feature.type, []).append(name)
    return [f"{kind.capitalize()}: {_listed(names)}" for kind, names in by_type.items()]


def _release(pipeline: Pipeline) -> list[str]:
    gate = pipeline.gate
    lines = [f"{_code(metric)} must be at least {limit:g}." for metric, limit in gate.min.items()]
    lines += [f"{_code(metric)} must be at most {limit:g}." for metric, limit in gate.max.items()]
    slices = f", overall and for each value of {_listed(gate.slices)}" if gate.slices else ""
    lines.append(f"The model is compared with the live one on the same test rows{slices}.")
    if gate.approval:
        lines.append(f"A person must approve it within {gate.approval.timeout_hours:g} hours.")
    lines.append(f"A rejected model is recorded, and the run {'fails' if gate.on_reject == 'fail' else 'succeeds'}.")
    lines.append("A backfill only records its models, unless `promote` is set.")
    return lines


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _FEATURES_SHOWN} more" if len(names) > _FEATURES_SHOWN else ""
    return ", ".join(map(_code, names[:_FEATURES_SHOWN])) + more


def _code(text: str) -> str:
    """A code span, inside which Markdown shows any text as it is."""
    fence = "`" * (text.count("`") + 1)
    return f"{fence} {' '.join(text.split())} {fence}"
