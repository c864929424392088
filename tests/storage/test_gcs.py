"""What only a bucket can get wrong."""

import json
import math
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth.exceptions import RefreshError, TransportError

from mlcore.data.readers.digests import check_unchanged, digested
from mlcore.errors import ConfigError, StorageError
from mlcore.storage import gcs_client, locate
from mlcore.storage.credentials import credentials_from


@pytest.mark.parametrize("how", [503, 429, "drop", "cut", "corrupt"])
def test_a_failed_create_leaves_one_correct_object_and_is_no_conflict(bucket, emulator, how):
    emulator.fail(how, "write")
    assert (bucket / "entry").create(b"ours")
    assert emulator.requests.count(("write", "root/entry")) == 2
    assert {name: stored.content for name, stored in emulator.buckets["bucket"].items()} == {"root/entry": b"ours"}


def test_a_dropped_refusal_is_still_a_conflict(bucket, emulator):
    (bucket / "entry").create(b"same")
    emulator.fail("drop", "write")
    assert not (bucket / "entry").create(b"same")


@pytest.mark.parametrize("how", [503, "drop", "cut", "corrupt"])
@pytest.mark.parametrize("size", [100, 9 << 20], ids=["one request", "resumable"])
def test_failed_transfers_are_repeated(bucket, emulator, how, size):
    content = b"x" * size
    emulator.fail(how, "write")
    with bucket.staged() as folder:
        (folder / "file").write_bytes(content)
    emulator.fail(how, "read")
    assert (bucket / "file").read_bytes() == content
    emulator.fail(how, "read")
    with bucket.fetched() as folder:
        assert (folder / "file").read_bytes() == content
    assert [fault.times for fault in emulator.faults] == [0, 0, 0]


def test_a_stream_notices_damage_and_replacement(bucket, emulator):
    file = bucket / "file"
    file.write_bytes(b"content")
    emulator.fail("corrupt", "read")
    with pytest.raises(StorageError, match="checksum"), file.open() as stream:
        stream.read(3)
    with pytest.raises(StorageError, match="replaced"), file.open() as stream:
        file.write_bytes(b"another")
        stream.read()


def test_listings_are_paged_and_leave_out_folder_placeholders(bucket, emulator):
    emulator.page_size = 2
    names = ["a", "b/1", "b/2", "c/1", "d", "e"]
    for name in ["", "b/", *names]:
        emulator.put("bucket", f"root/{name}", b"")
    emulator.fail(503, "list")
    assert [bucket.relative(entry) for entry in bucket.files()] == names
    assert bucket.children() == ["a", "b", "c", "d", "e"]
    assert locate("gs://bucket").children() == ["root"]
    emulator.fail("drop", "remove")
    bucket.delete()
    assert emulator.buckets["bucket"] == {}


def test_lasting_failures_name_the_address_and_the_cure(bucket, emulator):
    with pytest.raises(StorageError, match=r"gs://absent/x.*create the bucket"):
        locate("gs://absent/x").children()
    with pytest.raises(StorageError, match="names no bucket"):
        locate("gs:///x").children()
    emulator.fail(403, "write")
    with pytest.raises(StorageError, match="Storage Object User"):
        (bucket / "file").write_bytes(b"")
    emulator.fail(503, "stat", times=math.inf)
    with pytest.raises(StorageError, match="run again"):
        (bucket / "file").exists()


@pytest.mark.parametrize("field", ["keyfile_dict", "key_path", "extra__google_cloud_platform__keyfile_dict"])
def test_a_connections_key_becomes_the_clients_credentials(field, tmp_path, monkeypatch):
    monkeypatch.delenv("STORAGE_EMULATOR_HOST", raising=False)
    secret = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    key = {
        "type": "service_account",
        "client_email": "trainer@example.invalid",
        "token_uri": "http://127.0.0.1/token",
        "private_key": secret.decode(),
    }
    (tmp_path / "key.json").write_text(json.dumps(key))
    variables = gcs_client.connection_variables({field: str(tmp_path / "key.json") if field == "key_path" else key})
    with credentials_from(variables):
        assert gcs_client.client()._credentials.service_account_email == "trainer@example.invalid"
    other = gcs_client.load_credentials(variables[gcs_client.KEY], "a@example.invalid, b@example.invalid")
    assert other.service_account_email == "b@example.invalid"


def test_an_unusable_key_is_refused_without_being_shown():
    with pytest.raises(ConfigError, match="unusable") as caught:
        gcs_client.load_credentials('{"type": "service_account", "private_key": "s3cret"}')
    assert "s3cret" not in str(caught.value)


def test_local_storage_loads_no_google_library(tmp_path):
    script = (
        "import sys, mlcore.storage.gcs; from mlcore.storage import locate; locate(sys.argv[1]).create(b'');"
        "sys.exit(any(name.startswith(('google.auth', 'google.cloud.storage')) for name in sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "file"]).returncode == 0


def test_a_correction_of_equal_size_is_seen_where_listings_have_no_checksum(bucket, emulator):
    emulator.lists_checksums = False
    digests = []
    for content in (b"a,1", b"a,2", b"a,2"):
        (bucket / "day/rows.csv").write_bytes(content)
        [file] = digested((bucket / "day").files(), bucket / "digests.json")
        check_unchanged(file)
        digests.append(file.digest)
    assert digests[0] != digests[1] == digests[2]


def test_parquet_is_downloaded_about_once_and_plain_reading_takes_few_requests(bucket, emulator):
    random = np.random.default_rng(0)
    table = pa.table({f"column{number}": random.random(200_000) for number in range(8)})
    with bucket.staged() as folder:
        pq.write_table(table, folder / "rows.parquet", row_group_size=100_000, use_dictionary=False)
    file = bucket / "rows.parquet"
    with file.open() as stream:
        batches = list(pq.ParquetFile(stream, buffer_size=1 << 18).iter_batches(10_000, use_threads=False))
    assert pa.Table.from_batches(batches) == table
    assert emulator.bytes_read < 1.3 * file.stat().size
    emulator.requests.clear()
    with file.open() as stream:
        assert sum(map(len, iter(lambda: stream.read(1 << 16), b""))) == file.stat().size
    assert len(emulator.requests) < 20


def test_a_compressed_file_is_not_labelled_as_text(bucket, emulator):
    for name in ("rows.csv", "rows.csv.gz"):
        (bucket / name).write_bytes(b"")
    types = [stored.resource["contentType"] for stored in emulator.buckets["bucket"].values()]
    assert types == ["text/csv", "application/octet-stream"]


def caused_by(cause):
    error = RefreshError(cause)
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "tries"),
    [
        (RefreshError("temporarily_unavailable", retryable=True), 4),
        (caused_by(TransportError("Connection refused")), 4),
        (RefreshError("Unable to acquire impersonated credentials", json.dumps({"error": {"code": 503}})), 4),
        (RefreshError("Unable to acquire impersonated credentials", json.dumps({"error": {"code": 403}})), 1),
        (RefreshError("invalid_grant"), 1),
    ],
)
def test_an_outage_of_the_token_service_is_retried_and_a_refusal_is_not(emulator, error, tries):
    calls = []

    def send():
        calls.append(1)
        raise error

    with pytest.raises(StorageError):
        locate("gs://bucket/file")._request("read", send)
    assert len(calls) == tries
