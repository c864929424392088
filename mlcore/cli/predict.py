"""`mlcore predict`."""

from typing import Annotated, Any

from typer import Option

from mlcore.cli.command import Invocation
from mlcore.cli.options import Checkpoint, KeepFormulas, VersionNumber
from mlcore.cli.text import fields_text
from mlcore.errors import ConfigError
from mlcore.pipeline.stages.plan import parse_date


def predict(
    cli: Invocation,
    output: Annotated[str, Option(metavar="FILE", help="The file to write: .csv, .tsv, .parquet or .jsonl.")],
    input: Annotated[str | None, Option(metavar="FILE", help="A file, a folder or a pattern to score.")] = None,
    query: Annotated[str | None, Option(metavar="SQL", help="Score these rows of `data.connection` instead.")] = None,
    date: Annotated[
        str | None, Option(metavar="YYYY-MM-DD", help="The query's :date. Alone, it scores that day of `data.query`.")
    ] = None,
    version: VersionNumber = None,
    checkpoint: Checkpoint = None,
    shard: Annotated[str | None, Option(metavar="I/N", help="Score one of N parts, from 0/N to (N-1)/N.")] = None,
    keep_formulas: KeepFormulas = False,
) -> None:
    """Add the model's prediction to each row of a file or a query."""
    from mlcore.serving.batch import predict_file

    options: dict[str, Any] = {
        "version": version,
        "checkpoint": checkpoint,
        "shard": shard,
        "keep_formulas": keep_formulas,
    }
    if input is not None and not (query or date):
        done = predict_file(cli.config, input, output, **options)
    elif input is None and (text := query or (date and cli.config.data.query)):
        from mlcore.serving.batch.unsaved import predict_query

        day = parse_date(date) if date else cli.config.schedule.default_date()
        done = predict_query(cli.config, text, day, output, **options)
    else:
        raise ConfigError("Give either --input FILE, or --query SQL, or a --date for the pipeline's `data.query`.")
    shown = {
        "version": done.version,
        "checkpoint": done.checkpoint,
        "rows": f"{done.rows:,}",
        "bad rows": done.bad_rows or None,
        "neutralised cells": done.neutralised_cells or None,
        "output": done.output,
    }
    cli.show(done, fields_text(shown))
