"""`mlcore check`, `describe` and `rows`, which show what a run would get and store none."""

from typing import Annotated, Any

from typer import Option

from mlcore.cli.command import Date, Invocation, KeepFormulas
from mlcore.cli.text import fields_text, table_text, yaml_text
from mlcore.learners.from_run import dataset_of, tuned_learner, warm_start_of
from mlcore.pipeline.stages.plan import draft_plan, resolve_date
from mlcore.records.training import Transformed


def check(cli: Invocation, date: Date = None) -> None:
    """Verify the settings, the data and the store, and say what a run would do."""
    from mlcore.pipeline.commands.check import dry_run

    found = dry_run(cli.config, resolve_date(cli.config, date))
    days = found.partitions
    fields = {
        "date": found.date,
        "model": f"{found.model}, for a {cli.config.task} task",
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
    cli.show(found, fields_text(fields))


def describe(cli: Invocation, date: Date = None) -> None:
    """Print the raw, transformed and model specifications, and the settings in effect."""
    from mlcore.pipeline.commands.check import drafted_through

    run = drafted_through(draft_plan(cli.config, resolve_date(cli.config, date), looking=True), "transform")
    # Describing starts no search, so one that is still to come changes nothing here.
    learner, train = tuned_learner(run), dataset_of(run, "train")
    data = run.output("transform", Transformed).value
    parts = learner.preprocessor.describe(run) | {
        "model": learner.parts(train),
        "training": learner.planned(train, warm_start_of(run)[0]).settings,
        "label": data.label.model_dump(mode="json", exclude_defaults=True),
        "rows": data.rows,
        "settings": cli.config.model_dump(mode="json", exclude_none=True),
    }
    cli.show(parts, *(f"# {title}\n{_part_text(part)}\n" for title, part in parts.items()))


def _part_text(part: Any) -> str:
    if part and isinstance(part, list):
        return table_text(list(part[0]), ([_cell(each) for each in row.values()] for row in part))
    return yaml_text(part, default_flow_style=None, width=120)


def _cell(value: Any) -> Any:
    return f"[{', '.join(map(str, value))}]" if isinstance(value, list) else value


def rows(
    cli: Invocation,
    output: Annotated[str, Option(metavar="FILE", help="The file to write: .csv, .tsv, .parquet or .jsonl.")],
    date: Annotated[
        str | None, Option(metavar="YYYY-MM-DD", help="The rows' day. Default: lag_days before today.")
    ] = None,
    keep_formulas: KeepFormulas = False,
) -> None:
    """Write a day's rows as the model gets them: with their history, and their label where it is known."""
    from mlcore.pipeline.commands.rows import write_rows

    done = write_rows(cli.config, date, output, keep_formulas)
    counts = {"rows": f"{done.rows:,}", "labelled": f"{done.labelled:,}"}
    cli.show(done, fields_text({"date": done.date, **counts, "output": done.output}))
