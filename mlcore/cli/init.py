"""`mlcore init`."""

import logging
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mlcore.cli.text import fields_text
from mlcore.errors import ConfigError

log = logging.getLogger(__name__)


def init(
    folder: Annotated[Path, Argument(metavar="DIR", help="The new project's folder.", show_default=False)],
    example: Annotated[str | None, Option(metavar="NAME", help="Write this example. Default: flights.")] = None,
    data: Annotated[
        str | None, Option(metavar="PATH", help="Draft a pipeline for this file, folder or pattern.")
    ] = None,
    label: Annotated[str | None, Option(metavar="COLUMN", help="The column to predict.")] = None,
    task: Annotated[
        str | None, Option(metavar="NAME", help="forecast, multilabel or ranking. Others follow from the label.")
    ] = None,
    group: Annotated[str | None, Option(metavar="COLUMN", help="Draft a ranking of the rows that share this.")] = None,
    horizon: Annotated[int | None, Option(metavar="STEPS", min=1, help="Draft a forecast of this many steps.")] = None,
    query: Annotated[
        str | None, Option(metavar="SQL", help="Draft a pipeline for this query, with :date in it.")
    ] = None,
    connection: Annotated[str | None, Option(metavar="ID|URL", help="The database of that query.")] = None,
    date: Annotated[
        str | None, Option(metavar="YYYY-MM-DD", help="Sample the query up to this day. Default: yesterday.")
    ] = None,
    encoding: Annotated[str | None, Option(metavar="NAME", help="Of files that are not UTF-8, such as cp1252.")] = None,
    events: Annotated[
        str | None, Option(metavar="PATH", help="Draft a pipeline for this log of orders, clicks or other events.")
    ] = None,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Whose each event of that log is. Default: a guess.")
    ] = None,
) -> None:
    """Start a project, from an example or from your own data."""
    given = {"example": example, "data": data, "label": label, "query": query, "connection": connection}
    named = {name for name, value in (given | {"events": events}).items() if value is not None}
    forms = (set[str](), {"example"}, {"data", "label"}, {"query", "connection", "label"}, {"events"})
    if named not in forms or (date and not query) or (by and not events):
        raise ConfigError(
            "Give either --example NAME, or both --data PATH and --label COLUMN, or --query SQL with --connection and "
            "--label, or --events PATH."
        )
    task = task or ("forecast" if horizon else "ranking" if group else None)
    if task not in (None, "forecast", "multilabel", "ranking") or (task and not label):
        raise ConfigError("--task takes forecast, multilabel or ranking. Each needs your data and --label COLUMN.")
    if (task == "ranking") != bool(group) or (horizon and task != "forecast"):
        raise ConfigError("A ranking needs --group COLUMN, which no other task takes. --horizon is for a forecast.")
    options = []
    if events is not None:
        from mlcore.cli.drafting.events import write_events_draft

        pipeline, last_day = write_events_draft(events, by, folder, encoding)
        options = ["--date", str(last_day)]
    elif label is None:
        from mlcore.cli.drafting import write_example

        pipeline = write_example(example or "flights", folder)
    else:
        from mlcore.cli.drafting.draft import Wanted, write_draft, write_query_draft

        wanted = Wanted(task, horizon, group)
        if data is None:
            pipeline, draft = write_query_draft(str(query), str(connection), date, label, folder, wanted)
        else:
            pipeline, draft = write_draft(data, label, folder, wanted, encoding)
        for warning in draft.warnings:
            log.warning("warning: %s", warning)
        options = ["--date", str(draft.last_day)] if draft.last_day else []
    command = shlex.join(["mlcore", "run", str(pipeline), *options])
    print(fields_text({"pipeline": pipeline, "DAG": pipeline.with_name("dag.py"), "next": command}))
