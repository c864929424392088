"""Writes the pipeline file's reference page and its JSON Schema from the settings' own models."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mlcore.config import Pipeline, features, history, yaml_text
from mlcore.config.loading import Extending
from mlcore.tasks.classification import MAX_CLASSES

DOCS = Path(__file__).parents[1] / "docs"
INTRODUCTION = f"""# The pipeline file

Only `name`, `task`, `label`, `features` and `data.path`, `data.query` or `data.each` are required. An unknown or
repeated key is refused. Relative paths start at the folder of the file that states them. Each value takes the type of
its setting, so `no`, `007` and `1e-3` need no quotes. On the command line, `--set key.path=value` changes any setting.

`${{NAME}}` in `root`, a path or a connection is an environment variable, and `$${{` for the characters `${{`.
It is replaced when the file is read, so in Airflow the DAG processor needs it too. An unset or empty one is an error.

For completion in an editor, copy [pipeline.schema.json](pipeline.schema.json) beside the file and start the file with
`# yaml-language-server: $schema=pipeline.schema.json`. `python scripts/reference.py` writes that schema and this page.

A file may have {yaml_text.MAX_BYTES:,} bytes, {yaml_text.MAX_DEPTH} levels of nesting and {history.MAX_FEATURES:,} \
features. A vocabulary may have {features.MAX_VOCABULARY:,} entries, and a label {MAX_CLASSES:,} classes.
"""
_TYPE_NAMES = {"string": "text", "object": "mapping"}


def json_schema() -> dict[str, Any]:
    schema = Pipeline.model_json_schema()
    schema["properties"] = Extending.model_json_schema()["properties"] | schema["properties"]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def reference_page() -> str:
    schema = json_schema()
    return "\n".join([INTRODUCTION, *_tables("", schema, schema["$defs"], set())])


def _tables(path: str, section: dict[str, Any], sections: dict[str, Any], shown: set[str]) -> Iterator[str]:
    rows, inner, fields = [], [], section["properties"]
    if path.startswith("events.NAME."):
        fields = {key: field for key, field in fields.items() if field != sections["Data"]["properties"].get(key)}
    for key, field in fields.items():
        inner += [(f"{path}{key}{'.NAME' * mapped}.", name) for name, mapped in _sections_in(field)]
        if "description" in field:
            default = "required" if key in section.get("required", []) else _default(field)
            kind = f"{_type(field)}; {default}" if default else _type(field)
            cells = [f"`{key}`", kind, " ".join(field["description"].split())]
            rows.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    if rows:
        kind = section["properties"].get("type", {}).get("const")
        yield f"## `{path.rstrip('.')}`{f' with `type: {kind}`' if kind else ''}\n" if path else "## Top level\n"
        if path and "description" in section:
            yield " ".join(section["description"].split()) + "\n"
        yield "\n".join(["| Key | Type and default | Meaning |", "|---|---|---|", *rows, ""])
    for inner_path, name in inner:
        if name not in shown:
            shown.add(name)
            yield from _tables(inner_path, sections[name], sections, shown)


def _sections_in(field: dict[str, Any], mapped: bool = False) -> Iterator[tuple[str, bool]]:
    if "$ref" in field:
        yield field["$ref"].rpartition("/")[2], mapped
    for option in _options(field):
        yield from _sections_in(option, mapped)
    if isinstance(field.get("additionalProperties"), dict):
        yield from _sections_in(field["additionalProperties"], True)


def _options(field: dict[str, Any]) -> list[dict[str, Any]]:
    return [option for option in field.get("anyOf", field.get("oneOf", [])) if option.get("type") != "null"]


def _type(field: dict[str, Any]) -> str:
    if "enum" in field:
        return ", ".join(f"`{choice}`" for choice in field["enum"])
    if options := _options(field):
        return " or ".join(dict.fromkeys(map(_type, options)))
    kind = field.get("type", "object")
    return "list" if kind == "array" else _TYPE_NAMES.get(kind, kind)


def _default(field: dict[str, Any]) -> str:
    return "" if field.get("default") is None else f"`{json.dumps(field['default']).strip(chr(34))}`"


def generated() -> dict[Path, str]:
    return {
        DOCS / "pipeline-file.md": reference_page(),
        DOCS / "pipeline.schema.json": json.dumps(json_schema(), indent=1) + "\n",
    }


if __name__ == "__main__":
    for file, text in generated().items():
        file.write_text(text, encoding="utf-8")
