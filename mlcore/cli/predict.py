"""`mlcore predict`."""

from typing import Annotated, Any

import typer

from mlcore.cli.options import AsJson, ConfigFile, KeepFormulas, Overrides, Root, load, print_fields, print_json
from mlcore.errors import ConfigError
from mlcore.pipeline.stages.plan import parse_date


def predict(
    config: ConfigFile,
    output: Annotated[
        str, typer.Option("--output", metavar="FILE", help="The file to write: .csv, .tsv, .parquet or .jsonl.")
    ],
    input: Annotated[
        str | None, typer.Option("--input", metavar="FILE", help="A file, a folder or a pattern to score.")
    ] = None,
    query: Annotated[
        str | None, typer.Option("--query", metavar="SQL", help="Score these rows of `data.connection` instead.")
    ] = None,
    date: Annotated[
        str | None,
        typer.Option(
            "--date", metavar="YYYY-MM-DD", help="The query's :date. Alone, it scores that day of `data.query`."
        ),
    ] = None,
    version: Annotated[int | None, typer.Option("--version", help="The version to use. Default: the live one.")] = None,
    checkpoint: Annotated[
        int | None, typer.Option("--checkpoint", metavar="STEP", help="Use this checkpoint of the newest run.")
    ] = None,
    shard: Annotated[
        str | None, typer.Option("--shard", metavar="I/N", help="Score one of N parts, from 0/N to (N-1)/N.")
    ] = None,
    keep_formulas: KeepFormulas = False,
    overrides: Overrides = None,
    root: Root = None,
    as_json: AsJson = False,
) -> None:
    """Add the model's prediction to each row of a file or a query."""
    from mlcore.serving.batch import predict_file

    settings = load(config, overrides, root)
    options: dict[str, Any] = {
        "version": version,
        "checkpoint": checkpoint,
        "shard": shard,
        "keep_formulas": keep_formulas,
    }
    if input is not None and not (query or date):
        done = predict_file(settings, input, output, **options)
    elif input is None and (text := query or (date and settings.data.query)):
        from mlcore.serving.batch.unsaved import predict_query

        day = parse_date(date) if date else settings.schedule.default_date()
        done = predict_query(settings, text, day, output, **options)
    else:
        raise ConfigError("Give either --input FILE, or --query SQL, or a --date for the pipeline's `data.query`.")
    if as_json:
        print_json(done)
    else:
        print_fields(
            {
                "version": done.version,
                "checkpoint": done.checkpoint,
                "rows": f"{done.rows:,}",
                "bad rows": done.bad_rows or None,
                "neutralised cells": done.neutralised_cells or None,
                "output": done.output,
            }
        )
