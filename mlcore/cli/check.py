"""`mlcore check` and `mlcore describe`, which store no run."""

from typing import Any

import yaml

from mlcore.cli.options import AsJson, ConfigFile, Date, Overrides, Root, load, print_fields, print_json, print_table
from mlcore.learners.from_run import dataset_of, tuned_learner, warm_start_of
from mlcore.pipeline.stages.plan import draft_plan, resolve_date
from mlcore.records.training import Transformed


def check(
    config: ConfigFile, date: Date = None, overrides: Overrides = None, root: Root = None, as_json: AsJson = False
) -> None:
    """Verify the settings, the data and the store, and say what a run would do."""
    from mlcore.pipeline.commands.check import dry_run

    settings = load(config, overrides, root)
    found = dry_run(settings, resolve_date(settings, date))
    if as_json:
        print_json(found)
        return
    days = found.partitions
    print_fields(
        {
            "date": found.date,
            "model": f"{found.model}, for a {settings.task} task",
            "files": f"{found.files:,}, of {found.size / 1e6:,.1f} MB",
            "days": f"{len(days)}, from {days[0]} to {days[-1]}" if days else None,
            "days absent": len(found.missing) or None,
            **{f"{split} split": text for split, text in found.splits.items()},
            "baseline": found.baseline or "none",
            "base model": found.base_model,
            "may go live": "yes, if it passes the gate" if found.may_go_live else "no: a later day has been live",
            "store": f"{found.store}, writable",
            **found.stages,
        }
    )


def describe(
    config: ConfigFile, date: Date = None, overrides: Overrides = None, root: Root = None, as_json: AsJson = False
) -> None:
    """Print the raw, transformed and model specifications, and the settings in effect."""
    from mlcore.pipeline.commands.check import drafted_through

    settings = load(config, overrides, root)
    run = drafted_through(draft_plan(settings, resolve_date(settings, date), looking=True), "transform")
    # Describing starts no search, so one that is still to come changes nothing here.
    learner, train = tuned_learner(run), dataset_of(run, "train")
    data = run.output("transform", Transformed).value
    parts = learner.preprocessor.describe(run) | {
        "model": learner.parts(train),
        "training": learner.planned(train, warm_start_of(run)[0]).settings,
        "label": data.label.model_dump(mode="json", exclude_defaults=True),
        "rows": data.rows,
        "settings": settings.model_dump(mode="json", exclude_none=True),
    }
    if as_json:
        print_json(parts)
        return
    for title, part in parts.items():
        print(f"# {title}")
        if isinstance(part, list):
            print_table(list(part[0]), ([_cell(each) for each in row.values()] for row in part))
            print()
        else:
            print(yaml.safe_dump(part, sort_keys=False, default_flow_style=None, allow_unicode=True, width=120))


def _cell(value: Any) -> Any:
    return f"[{', '.join(map(str, value))}]" if isinstance(value, list) else value
