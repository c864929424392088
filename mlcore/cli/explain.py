"""`mlcore explain`."""

from typing import Annotated

import typer

from mlcore.cli import options
from mlcore.cli.options import AsJson, ConfigFile, Overrides, Root


def explain(
    config: ConfigFile,
    version: Annotated[int | None, typer.Option("--version", help="Default: the live one.")] = None,
    rows: Annotated[
        int | None, typer.Option("--rows", min=10, help="Measure again, on up to this many test examples.")
    ] = None,
    overrides: Overrides = None,
    root: Root = None,
    as_json: AsJson = False,
) -> None:
    """Show how much worse a version scores when each feature is shuffled."""
    from mlcore.evaluation.wording import figure
    from mlcore.pipeline.commands.explain import explain

    found = explain(options.load(config, overrides, root), version, rows)
    if as_json:
        options.print_json(found)
        return
    options.print_fields({"version": found.version, "examples": f"{found.rows:,}", "baseline": found.baseline})
    columns = [found.importance, *([found.baseline_importance] if found.baseline else [])]
    largest = max(found.importance.values())
    options.print_table(
        ["feature", f"{found.metric} is worse by", "in the baseline"][: len(columns) + 1],
        ([name, *(figure(each[name], like=largest) for each in columns)] for name in found.importance),
    )
