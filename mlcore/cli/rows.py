"""`mlcore rows`."""

from typing import Annotated

from typer import Option

from mlcore.cli.command import Invocation
from mlcore.cli.options import KeepFormulas
from mlcore.cli.text import fields_text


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
