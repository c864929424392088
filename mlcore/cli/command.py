"""What all commands on a pipeline file share: CONFIG, --set, --root and --json."""

import functools
import inspect
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic_core import to_jsonable_python

from mlcore.config import Pipeline, load_config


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
        return load_config(self.file, [*(self.overrides or []), *overrides], self.root)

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
