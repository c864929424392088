"""`mlcore predict`."""

from typing import Annotated

from typer import Option

from mlcore.cli.command import Invocation
from mlcore.cli.options import Checkpoint, KeepFormulas, VersionNumber
from mlcore.cli.text import fields_text
from mlcore.config import Pipeline
from mlcore.data.events.needs import as_found_today
from mlcore.errors import ConfigError
from mlcore.pipeline.stages.export import export_checkpoint
from mlcore.pipeline.stages.plan import parse_date
from mlcore.runs.lookup import latest_run
from mlcore.serving.model_choice import ChosenModel, choose_model


def predict(
    cli: Invocation,
    output: Annotated[str, Option(metavar="FILE", help="The file to write: .csv, .tsv, .parquet or .jsonl.")],
    input: Annotated[str | None, Option(metavar="FILE", help="A file, a folder or a pattern to score.")] = None,
    query: Annotated[str | None, Option(metavar="SQL", help="Score these rows of `data.connection` instead.")] = None,
    date: Annotated[
        str | None,
        Option(
            metavar="YYYY-MM-DD", help="The query's :date, or the day of a history. Alone, that day of `data.query`."
        ),
    ] = None,
    version: VersionNumber = None,
    checkpoint: Checkpoint = None,
    shard: Annotated[str | None, Option(metavar="I/N", help="Score one of N parts, from 0/N to (N-1)/N.")] = None,
    keep_formulas: KeepFormulas = False,
) -> None:
    """Add the model's prediction to each row of a file or a query."""
    from mlcore.serving.batch import predict_file

    model = _chosen(cli.config, version, checkpoint)
    if input is not None and not query and ((model.settings or cli.config).histories or not date):
        day = parse_date(date) if date else None
        done = predict_file(cli.config, input, output, model, shard=shard, keep_formulas=keep_formulas, day=day)
    elif input is None and (text := query or (date and cli.config.data.query)):
        from mlcore.serving.batch.unsaved import predict_query

        if shard:
            raise ConfigError("--shard divides files. A query's rows have no fixed order, so divide them in its SQL.")
        day = parse_date(date) if date else cli.config.schedule.default_date()
        done = predict_query(cli.config, text, day, output, model, keep_formulas)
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


def _chosen(config: Pipeline, version: int | None, checkpoint: int | None) -> ChosenModel:
    if checkpoint is None:
        return choose_model(config, version)
    if version is not None:
        raise ConfigError("Give either a version or a checkpoint, but not both.")
    run = latest_run(config, done="train")
    model = export_checkpoint(run, checkpoint).files / "model"
    return ChosenModel(model, checkpoint=checkpoint, settings=as_found_today(run.config, config), run=run.folder)
