import atexit
import os
import shutil
import tempfile

import pytest

from tests.airflow_provider.projects import DAY, YESTERDAY, prepare, write_project
from tests.sharing import built_once
from tests.stores import bucket, emulator

__all__ = ["bucket", "emulator"]

# Importing Airflow reads and writes its home folder, which must not be the developer's own.
os.environ["AIRFLOW_HOME"] = tempfile.mkdtemp(prefix="airflow-home-")
atexit.register(shutil.rmtree, os.environ["AIRFLOW_HOME"], ignore_errors=True)


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    """A project whose last two nights need no training. Copy it before use."""

    def build(folder):
        # With an analysis of its own, a night has the same model whether or not another came before it.
        prepare(write_project(folder, transform={"max_age_days": 0}), [YESTERDAY - DAY, YESTERDAY])

    return built_once(tmp_path_factory, "airflow-shop", build)


@pytest.fixture
def project(prepared, tmp_path):
    return shutil.copytree(prepared, tmp_path / "project") / "pipeline.yaml"


@pytest.fixture
def untrained(tmp_path):
    return write_project(tmp_path)
