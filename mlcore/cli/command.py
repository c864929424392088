"""What the commands on a pipeline file share: CONFIG, --set, --root and --json, and the options that several take."""

import functools
import inspect
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic_core import to_jsonable_python
from typer import Option

from mlcore.config import Pipeline, load_config
from mlcore.environment import expect_small_operations

Date = Annotated[str | None, Option(metavar="YYYY-MM-DD", help="The run's date. Default: lag_days before today.")]
FirstDay = Annotated[str, Option("--from", metavar="YYYY-MM-DD", help="The first day.")]
LastDay = Annotated[str, Option("--to", metavar="YYYY-MM-DD", help="The last day, which is included.")]
Jobs = Annotated[int, Option(metavar="N", min=1, help="Work on N days at a time. The results are the same.")]
Reason = Annotated[str, Option(metavar="TEXT", help="Why. Recorded with your name and the time.")]
RunId = Annotated[str | None, Option(help="Store the plan under this id. A worker with TF_CONFIG joins it.")]
VersionNumber = Annotated[int | None, Option(help="The version to use. Default: the live one.")]
Checkpoint = Annotated[int | None, Option(metavar="STEP", help="Use this checkpoint of the newest training.")]
KeepFormulas = Annotated[
    bool, Option("--keep-formulas", help="Write cells such as =SUM(A1) to CSV with no ' before them.")
]


@dataclass(frozen=True)
class Invocation:
    """The shared arguments, as they were given."""

    file: Annotated[Path, typer.Argument(metavar="CONFIG", help="The pipeline file.", show_default=False)]
    overrides: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY.PATH=VALUE", help="Change a setting. Repeatable.")
    ] = None
    root: Annotated[str | None, typer.Option(help="Store everything here, in place of the file's `root`.")] = None
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False

    @functools.cached_property
    def config(self) -> Pipeline:
        return self.config_with([])

    def config_with(self, overrides: Sequence[str]) -> Pipeline:
        config = load_config(self.file, [*(self.overrides or []), *overrides], self.root)
        if config.has_small_operations:
            expect_small_operations()
        return config

    def show(self, value: Any, *lines: str) -> None:
        """Print the result: `value` with --json, and otherwise those of `lines` that are not empty."""
        if self.as_json:
            print(json.dumps(to_jsonable_python(value, by_alias=True), indent=2))
        else:
            print(*filter(None, lines), sep="\n")


def pipeline_command(function: Callable[..., None]) -> Callable[..., None]:
    """Typer reads a command's arguments from its signature. This puts the shared ones in place of the `Invocation`."""

    @functools.wraps(function)
    def command(**given: Any) -> None:
        function(Invocation(*(given.pop(each.name) for each in fields(Invocation))), **given)

    file, *shared = inspect.signature(Invocation).parameters.values()
    _, *own = inspect.signature(function).parameters.values()
    command.__signature__ = inspect.Signature([file, *own, *shared])  # type: ignore[attr-defined]
    command.__annotations__ = Invocation.__annotations__ | function.__annotations__
    return command
