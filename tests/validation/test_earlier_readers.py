"""Partitions that the readers of format version 1 stored."""

import json

import pytest

from mlcore.data.readers import conversion
from mlcore.errors import DataError
from tests.validation.days import Project, orders, replaced


def as_format_1(project):
    for file in (project.folder / ".mlcore/orders/outputs").rglob("*.json"):
        fields = json.loads(file.read_text()) | {"format_version": 1}
        fields.pop("value_format", None)
        file.write_text(json.dumps(fields))


@pytest.mark.parametrize("night", [1, 2])
def test_only_a_day_whose_marker_was_a_category_gets_another_key(tmp_path, monkeypatch, night):
    project = Project(tmp_path, validate={"on_anomaly": "warn"})
    for number, shop in enumerate([r"\N", "NA", "north"]):
        project.write(number, orders(number, shop=replaced(0.1, shop)))
    with monkeypatch.context() as patch:
        patch.setattr(conversion, "NULL_MARKER", "")
        before = project.validate(1).value.partitions
    as_format_1(project)
    after = project.validate(night).value
    assert [old.key == new.key for old, new in zip(before, after.partitions, strict=False)] == [False, True]
    assert {each.key for each in [*before, *after.partitions]} == set(after.partition_keys)
    assert project.validate(night).cached


def test_a_refused_file_is_read_again(tmp_path, monkeypatch):
    def refuse(*_):
        raise DataError("It cannot be read.")

    project = Project(tmp_path)
    project.write_days([0])
    with monkeypatch.context() as patch, pytest.raises(DataError, match="cannot be read"):
        patch.setattr(conversion.Converter, "look_at", refuse)
        project.validate(0)
    as_format_1(project)
    assert project.validate(0).value.partitions[0].rows == 400
