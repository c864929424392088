import json

import pytest

from mlcore.errors import FormatError
from mlcore.records import upgrades
from mlcore.records.base import Record
from mlcore.storage import locate


class Wheel(Record):
    inches: float


class Cart(Record):
    wheels: list[Wheel]


@pytest.fixture(autouse=True)
def steps(monkeypatch):
    from_feet = (1, "Wheel", lambda fields: {"size": fields["feet"] * 12})
    from_size = (2, "Wheel", lambda fields: {"inches": fields["size"]})
    monkeypatch.setattr(upgrades, "_STEPS", [from_feet, from_size])


def read(folder, version, wheel):
    (folder / "cart.json").write_text(json.dumps({"format_version": version, "wheels": [wheel]}))
    return Cart.read(locate(str(folder / "cart.json")))


@pytest.mark.parametrize(("version", "wheel"), [(1, {"feet": 2}), (2, {"size": 24}), (3, {"inches": 24})])
def test_a_nested_record_takes_the_steps_since_its_format(tmp_path, version, wheel):
    assert read(tmp_path, version, wheel) == Cart(wheels=[Wheel(inches=24)])


def test_a_record_that_a_step_cannot_read_is_damaged(tmp_path):
    with pytest.raises(FormatError, match="damaged"):
        read(tmp_path, 1, {"inches": 24})
