"""The release's settings still exist, and those added since change no fingerprint while they are unset."""

import json
import subprocess
import sys
import typing
from pathlib import Path

import pytest
from pydantic import BaseModel

from mlcore import load_config
from mlcore.config import Pipeline
from mlcore.data.ingest.profiles import ProfileSettings
from mlcore.data.readers.settings import ParseSettings
from mlcore.records.model import ModelSpec
from tests.release.interpreter import REPOSITORY, unpack_release

FILES = sorted(map(str, Path(__file__).parent.glob("project/*.yaml")))
IN_THE_RELEASE = """
import json, sys, mlcore, mlcore.stages.export, mlcore.stages.validate, pydantic

def below(model):
    return [model, *(each for child in model.__subclasses__() for each in below(child))]

fields = [list(model.model_fields) for model in below(pydantic.BaseModel)[1:]]
print(json.dumps([fields, [mlcore.load_config(file).model_dump_json() for file in sys.argv[1:]]]))
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return unpack_release(tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="module")
def released(release):
    return json.loads(subprocess.check_output([sys.executable, "-c", IN_THE_RELEASE, *FILES], cwd=release))


def always_stored(annotation):
    """Each model that a type mentions, with the fields that are stored whatever they hold."""
    for argument in typing.get_args(annotation):
        yield from always_stored(argument)
    if typing.get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        annotation.model_rebuild()
        fields = {name: field for name, field in annotation.model_fields.items() if not field.exclude_if}
        yield annotation.__name__, list(fields)
        for name, field in fields.items():
            # Where a stage runs is part of no fingerprint.
            if name != "stages":
                yield from always_stored(field.annotation)


@pytest.mark.parametrize("record", [Pipeline, ParseSettings, ProfileSettings, ModelSpec])
def test_a_fingerprinted_record_has_no_new_field_unless_it_is_set(released, record):
    changed = {name: fields for name, fields in always_stored(record) if fields not in released[0]}
    assert not changed, "Declare a new field with `added(default)`, and keep the names and the order of the others."


def test_a_released_pipeline_file_gives_the_same_settings(released):
    assert [load_config(file).model_dump_json() for file in FILES] == released[1]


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
