"""`mlcore predict`."""

import datetime as dt
from typing import TYPE_CHECKING, Annotated

from typer import Option

from mlcore.cli.command import Checkpoint, Invocation, KeepFormulas, VersionNumber
from mlcore.cli.text import fields_text
from mlcore.config import Pipeline
from mlcore.config.loading import with_overrides
from mlcore.data.events.needs import as_found_today
from mlcore.errors import ConfigError
from mlcore.pipeline.stages.export import export_checkpoint
from mlcore.pipeline.stages.plan import parse_date
from mlcore.runs.run import latest_run
from mlcore.serving.model_choice import ChosenModel, choose_model

if TYPE_CHECKING:
    from mlcore.serving.batch import Predicted


def predict(
    cli: Invocation,
    output: Annotated[
        str | None, Option(metavar="FILE", help="A .csv, .tsv, .parquet or .jsonl file. Default: `predict.output`.")
    ] = None,
    input: Annotated[str | None, Option(metavar="FILE", help="A file, a folder or a pattern to score.")] = None,
    query: Annotated[str | None, Option(metavar="SQL", help="Score these rows of `data.connection` instead.")] = None,
    date: Annotated[
        str | None,
        Option(metavar="YYYY-MM-DD", help="Alone, the day to score. Else the query's :date, or the day of a history."),
    ] = None,
    version: VersionNumber = None,
    checkpoint: Checkpoint = None,
    shard: Annotated[str | None, Option(metavar="I/N", help="Score one of N parts, from 0/N to (N-1)/N.")] = None,
    reasons: Annotated[int | None, Option(metavar="N", help="Name the N features that moved each score most.")] = None,
    keep_formulas: KeepFormulas = False,
) -> None:
    """Add the model's prediction to each row of a file, a query or one of the pipeline's days."""
    from mlcore.serving.batch import predict_file

    config = cli.config if reasons is None else with_overrides(cli.config, {"predict.reasons": reasons}, "--reasons")
    model, day = _chosen(config, version, checkpoint), parse_date(date) if date else None
    if (input and query) or not (input or query or day):
        raise ConfigError("Give either --input FILE, or --query SQL, or the --date of a day of the pipeline's data.")
    if shard and not input:
        raise ConfigError("--shard divides the files of --input. A query's rows can be divided in its SQL.")
    if day and not (input or query):
        done = _of_day(config, day, output, model, keep_formulas)
    elif output is None:
        raise ConfigError("Name a file with --output. Only a day's own rows, given by --date, go to `predict.output`.")
    elif input:
        done = predict_file(config, input, output, model, shard=shard, keep_formulas=keep_formulas, day=day)
    else:
        from mlcore.serving.batch.unsaved import predict_query

        done = predict_query(config, str(query), day or config.schedule.default_date(), output, model, keep_formulas)
    shown = {
        "version": done.version,
        "checkpoint": done.checkpoint,
        "rows": f"{done.rows:,}",
        "bad rows": done.bad_rows or None,
        "neutralised cells": done.neutralised_cells or None,
        "output": done.output,
    }
    cli.show(done, fields_text(shown))


def _of_day(config: Pipeline, day: dt.date, output: str | None, model: ChosenModel, keep_formulas: bool) -> "Predicted":
    from mlcore.serving.batch.day import predict_day
    from mlcore.serving.batch.output import serve_day

    if output:
        return predict_day(config, day, output, model, keep_formulas)
    done = serve_day(config, day, model, keep_formulas=keep_formulas)
    assert done, "only a backfill leaves a day as it is"
    return done


def _chosen(config: Pipeline, version: int | None, checkpoint: int | None) -> ChosenModel:
    if checkpoint is None:
        return choose_model(config, version)
    if version is not None:
        raise ConfigError("Give either a version or a checkpoint, but not both.")
    run = latest_run(config, done="train")
    model = export_checkpoint(run, checkpoint).files / "model"
    return ChosenModel(model, checkpoint=checkpoint, settings=as_found_today(run.config, config), run=run.folder)
