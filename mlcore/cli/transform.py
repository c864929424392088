"""`mlcore transform`, which can also write the transformed rows for other tools."""

import enum
import itertools
import logging
from typing import Annotated

import typer

from mlcore.cli.options import AsJson, ConfigFile, Date, KeepFormulas, Overrides, Root, load
from mlcore.cli.run import RunId, print_stage, run_through
from mlcore.learners import learner_of
from mlcore.records.data import SPLITS
from mlcore.runs.run import Run
from mlcore.storage import Location, locate_given

log = logging.getLogger(__name__)


class Format(enum.StrEnum):
    parquet = "parquet"
    csv = "csv"
    jsonl = "jsonl"


def transform(
    config: ConfigFile,
    output: Annotated[
        str | None, typer.Option("--output", metavar="FOLDER", help="Write each split's transformed rows here.")
    ] = None,
    file_format: Annotated[Format, typer.Option("--format", help="The format of those files.")] = Format.parquet,
    keep_formulas: KeepFormulas = False,
    date: Date = None,
    run_id: RunId = None,
    overrides: Overrides = None,
    root: Root = None,
    as_json: AsJson = False,
) -> None:
    """Run up to the tf.Transform stage."""
    settings, folder = load(config, overrides, root), locate_given(output) if output else None
    done = run_through(settings, "transform", date, run_id=run_id)
    if folder:
        _write_splits(done, folder, file_format, keep_formulas)
    print_stage(done, "transform", as_json)


def _write_splits(run: Run, folder: Location, file_format: Format, keep_formulas: bool) -> None:
    from mlcore.data.writers import write_tables

    for split in SPLITS:
        tables, file = learner_of(run.plan).preprocessor.rows(run, split), folder / f"{split}.{file_format}"
        if (first := next(tables, None)) is not None:
            write_tables(file, first.schema, itertools.chain([first], tables), keep_formulas)
            log.info("transform: wrote %s", file)
