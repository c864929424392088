"""Asks mlcore about the project in the current folder, in ways that every release understands."""

import json
from pathlib import Path

import pandas as pd
import typer
from typer.testing import CliRunner

from mlcore.cli.app import app

WRITTEN_IN = Path("/tmp/mlcore-release")
"""A store records where its project lay, so each is written in this folder, which every machine could have."""
FIRST, SECOND, WITHDRAWN, ACCEPTED, NEXT = (f"2024-03-{day:02}" for day in range(6, 11))
HASHED = ("by_row", "by_key")


def version_of(date, revision=1):
    return int(date.replace("-", "")) * 1000 + revision


def command(*arguments):
    """What `mlcore ARGUMENTS --json` prints."""
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout or "null")


def predictions(name, *options):
    """The first rows that a version scores, by column."""
    rows = "demand.csv" if name == "demand" else "customers.csv" if name in HASHED else f"days/{FIRST}/sales.csv"
    command("predict", f"{name}.yaml", "--input", rows, "--output", "predicted.csv", *options)
    return pd.read_csv("predicted.csv").head(40).to_dict("list")


def splits(name):
    """The weights in each split. Each row has another weight, by which it is known after the transform."""
    command("transform", f"{name}.yaml", "--date", FIRST, "--output", "rows", "--format", "csv")
    return {split: list(pd.read_csv(f"rows/{split}.csv").example_weight) for split in ("train", "eval", "test")}


def flags():
    commands = typer.main.get_command(app).commands
    return [f"{name} {flag}" for name, each in commands.items() for option in each.params for flag in option.opts]


def settings_keys():
    """Each key of the pipeline file, and each choice that a key has."""
    from mlcore import load_config

    schema = type(load_config("shop.yaml")).model_json_schema()
    return sorted(set(_keys_in(schema, schema["$defs"])))


def _keys_in(schema, definitions, key=""):
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    yield from (f"{key} = {choice}" for choice in schema.get("enum", []))
    for name, inner in schema.get("properties", {}).items():
        yield f"{key}.{name}"
        yield from _keys_in(inner, definitions, f"{key}.{name}")
    for inner in [*schema.get("anyOf", []), *schema.get("oneOf", []), schema.get("additionalProperties")]:
        if isinstance(inner, dict):
            yield from _keys_in(inner, definitions, key)
