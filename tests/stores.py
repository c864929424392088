"""Fixtures for tests that run on every store, or on a disk that can be filled."""

import subprocess
import uuid
from contextlib import suppress

import pytest

from mlcore.storage import bucket as buckets
from mlcore.storage import locate
from tests.gcs_emulator import Emulator
from tests.hosts import free_addresses
from tests.programs import listens, program, server


@pytest.fixture
def emulator(monkeypatch):
    monkeypatch.setattr(buckets, "PAUSES", (0, 0, 0))
    with Emulator("bucket") as running:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", running.url)
        yield running


@pytest.fixture
def bucket(emulator):
    return locate("gs://bucket/root")


@pytest.fixture(scope="module")
def seaweed(tmp_path_factory):
    from tests.seaweed import running_seaweed

    with running_seaweed(tmp_path_factory.mktemp("seaweed")) as running:
        yield running


@pytest.fixture
def s3(seaweed, monkeypatch):
    """An empty folder in SeaweedFS."""
    monkeypatch.setattr(buckets, "PAUSES", (0, 0, 0))
    for name, value in seaweed.variables.items():
        monkeypatch.setenv(name, value)
    return locate(f"s3://bucket/{uuid.uuid4().hex}")


@pytest.fixture(scope="module")
def fake_gcs_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fake-gcs")
    (folder / "data/bucket").mkdir(parents=True)
    [address] = free_addresses(1)
    options = ["-scheme=http", "-host=127.0.0.1", f"-port={address.split(':')[1]}", f"-external-url=http://{address}"]
    with server([program("fake-gcs-server"), *options, "-backend=memory", "-data=data"], folder, listens(address)):
        yield f"http://{address}"


@pytest.fixture
def fake_gcs(fake_gcs_server, monkeypatch):
    """An empty folder in fake-gcs-server, which was not written with mlcore in mind."""
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", fake_gcs_server)
    return locate(f"gs://bucket/{uuid.uuid4().hex}")


@pytest.fixture(params=["disk", "bucket"])
def store(request, tmp_path):
    return locate(tmp_path / "root") if request.param == "disk" else request.getfixturevalue(request.param)


@pytest.fixture
def tmpfs(tmp_path):
    """Makes `tmp_path` a disk of 8 MiB."""
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", tmp_path]).returncode:
        pytest.skip("mounting a tmpfs is not permitted here")
    yield
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def fill_up(folder):
    with suppress(OSError):
        (folder / "ballast").write_bytes(bytes(16 << 20))
