"""A target is one module and one line in the table."""

import pytest

from mlcore.errors import MlcoreError
from mlcore.pipeline.commands.gc import collect
from mlcore.pipeline.commands.intervene import rollback
from mlcore.pipeline.targets import TARGETS, targets_behind
from mlcore.registry.log import Registry
from tests.registry.nights import version
from tests.registry.targets import pointer_target


def test_a_target_that_is_down_fails_the_change_and_a_repeat_finishes_it(nights, monkeypatch):
    monkeypatch.setitem(TARGETS, "pointer", pointer_target)
    down, pointer = nights.workspace.home / "down", nights.workspace.home / "pointer"
    nights.run(1)
    nights.run(2)
    run = nights.prepare(3)
    for change, live in [(lambda: nights.publish(run), version(3)), (lambda: rollback(nights.config()), version(2))]:
        down.write_bytes(b"")
        with pytest.raises(MlcoreError, match=f"version {live} as live, but pointer may.*No answer") as raised:
            change()
        assert (raised.value.retryable, nights.served()[-1]) == (True, live)
        collect(nights.config())
        assert targets_behind(nights.config(), Registry(nights.workspace), nights.state()) == ["pointer"]
        down.delete()
        change()
        assert int(pointer.read_bytes()) == nights.state().live == live
        assert targets_behind(nights.config(), Registry(nights.workspace), nights.state()) == []
