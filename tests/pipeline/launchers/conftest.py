import random

import pytest
import yaml

from mlcore.config import load_config
from mlcore.pipeline.stages.plan import plan
from tests.hosts import private_network
from tests.stores import emulator  # noqa: F401


@pytest.fixture
def isolated():
    """For TensorFlow's workers and Beam's services, which listen on every interface."""
    with private_network():
        yield


@pytest.fixture
def pipeline_file(tmp_path):
    """A small binary task, with ready-made splits so that a test knows how many rows train."""
    rng = random.Random(0)
    for split, rows in (("train", 101), ("eval", 40), ("test", 40)):
        drawn = [(rng.gauss(0, 1), rng.choice("abc")) for _ in range(rows)]
        lines = [f"{x:.4f},{kind},{int(x + (kind == 'a') + rng.gauss(0, 0.3) > 0)}" for x, kind in drawn]
        (tmp_path / f"{split}.csv").write_text("\n".join(["x,kind,y", *lines]))
    settings = {
        "name": "small",
        "task": "binary",
        "label": "y",
        "features": {"x": "number", "kind": "category"},
        "data": {"path": "train.csv", "eval_path": "eval.csv", "test_path": "test.csv"},
        "model": {"type": "network", "hidden_units": [8], "dropout": 0},
        "train": {"epochs": 3, "batch_size": 32, "early_stopping": False},
    }
    (tmp_path / "small.yaml").write_text(yaml.safe_dump(settings))
    return tmp_path / "small.yaml"


@pytest.fixture
def planned(pipeline_file):
    """Plans a run of the small task, with some settings changed."""
    return lambda overrides=(), **options: plan(load_config(pipeline_file, overrides), **options)


@pytest.fixture
def interpreter(tmp_path):
    """Writes a shell script to stand where Python would, for tests of how a stage is started and how it ends."""

    def write(script):
        file = tmp_path / "interpreter"
        file.write_text(f"#!/bin/sh\n{script}\n")
        file.chmod(0o755)
        return str(file)

    return write
