"""The release's settings still exist."""

import json

import pytest

from tests.release.interpreter import REPOSITORY, unpack_release


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return unpack_release(tmp_path_factory.mktemp("release"))


def keys_in(schema, definitions, key=""):
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    yield from (f"{key} = {choice}" for choice in schema.get("enum", []))
    for name, inner in schema.get("properties", {}).items():
        yield f"{key}.{name}"
        yield from keys_in(inner, definitions, f"{key}.{name}")
    for inner in [*schema.get("anyOf", []), *schema.get("oneOf", []), schema.get("additionalProperties")]:
        if isinstance(inner, dict):
            yield from keys_in(inner, definitions, key)


def test_every_released_key_and_choice_is_still_documented(release):
    schemas = (json.loads((code / "docs/pipeline.schema.json").read_text()) for code in (release, REPOSITORY))
    then, now = (set(keys_in(schema, schema["$defs"])) for schema in schemas)
    assert {".stages.region", ".model.type = gru"} <= then
    assert then - now == set()
