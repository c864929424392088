"""What only S3 can get wrong, against SeaweedFS."""

import http.client
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.server import BaseHTTPRequestHandler

import pytest

from mlcore.errors import ConfigError, StorageError
from mlcore.storage import locate
from mlcore.storage import s3 as s3_store
from mlcore.storage.credentials import credentials_from
from tests.gcs_emulator import LoopbackServer


class Relay(BaseHTTPRequestHandler):
    """Passes requests on to SeaweedFS. `faults` holds, by method, how to spoil the next ones."""

    protocol_version = "HTTP/1.1"

    def serve(self):
        relay = self.server.emulator
        fault = relay.faults[self.command].pop(0) if relay.faults.get(self.command) else None
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if fault == 503:
            self.send_error(503)
            return
        with closing(http.client.HTTPConnection(relay.target)) as onward:
            onward.request(self.command, self.path, body, dict(self.headers))
            reply = onward.getresponse()
            content = reply.read()
        self.close_connection = True
        if fault != "drop":
            self.send_response_only(reply.status)
            for name, value in [*reply.getheaders(), ("Connection", "close")]:
                if name != "Transfer-Encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content[: len(content) // 2] if fault == "cut" else content)

    do_GET = do_PUT = do_HEAD = do_DELETE = serve

    def log_message(self, *_):
        pass


@pytest.fixture
def faults(s3, seaweed, monkeypatch):
    with LoopbackServer(Relay) as relay:
        relay.target, relay.faults = seaweed.url.removeprefix("http://"), {}
        monkeypatch.setenv("AWS_ENDPOINT_URL", relay.url)
        yield relay.faults


@pytest.mark.integration
@pytest.mark.parametrize("how", [503, "drop"])
def test_a_failed_create_is_no_conflict_and_a_lost_refusal_still_is_one(s3, faults, how):
    faults["PUT"] = [how]
    assert (s3 / "entry").create(b"same")
    faults["PUT"].append(how)
    assert not (s3 / "entry").create(b"same")
    assert (faults["PUT"], (s3 / "entry").read_bytes()) == ([], b"same")


@pytest.mark.integration
@pytest.mark.parametrize("how", [503, "drop", "cut"])
def test_failed_downloads_are_repeated(s3, faults, how):
    content = bytes(range(256)) * 100
    (s3 / "file").write_bytes(content)
    faults["GET"] = [how, None] * 3
    assert (s3 / "file").read_bytes() == content
    with (s3 / "file").fetched() as file, (s3 / "file").open() as stream:
        assert file.read_bytes() == stream.read() == content
    assert faults["GET"] == []


@pytest.mark.integration
def test_each_of_many_races_has_one_winner(s3):
    (s3 / "first").create(b"")
    entries = [s3 / str(number // 8) for number in range(200)]
    with ThreadPoolExecutor(8) as pool:
        won = pool.map(lambda entry: entry.create(b"entry"), entries)
    assert Counter(entry for entry, has_won in zip(entries, won, strict=True) if has_won) == Counter(set(entries))


@pytest.mark.integration
def test_a_server_that_ignores_the_condition_is_refused(s3, monkeypatch):
    put = s3_store.S3Location._put
    monkeypatch.setattr(s3_store.S3Location, "_put", lambda self, source, size, _: put(self, source, size, None))
    monkeypatch.setattr(s3_store, "_honours_conditions", set())
    with pytest.raises(ConfigError, match="ignores If-None-Match"):
        (s3 / "entry").create(b"ours")
    assert s3.files() == []


@pytest.mark.integration
def test_a_stream_notices_replacement(s3):
    (s3 / "file").write_bytes(b"content")
    with pytest.raises(StorageError, match="replaced"), (s3 / "file").open() as stream:
        (s3 / "file").write_bytes(b"another")
        stream.read()


@pytest.mark.integration
def test_a_file_in_several_parts_and_a_listing_of_several_pages_are_whole(s3, monkeypatch):
    monkeypatch.setattr(s3_store, "_PART_BYTES", 5 << 20)
    content = bytes(range(256)) * (24 << 10)
    with s3.staged() as folder:
        for name, written in {"large": content, "small": b"", "tiny": b"1"}.items():
            (folder / name).write_bytes(written)
    assert (s3 / "large").stat().stamp.endswith("-2")
    assert (s3 / "large").read_bytes() == content

    def two_keys_a_page(params, **_):
        params["MaxKeys"] = 2

    events = s3_store.client().meta.events
    events.register("provide-client-params.s3.ListObjectsV2", two_keys_a_page)
    assert s3.children() == [s3.relative(entry) for entry in s3.files()] == ["large", "small", "tiny"]
    events.unregister("provide-client-params.s3.ListObjectsV2", two_keys_a_page)


@pytest.mark.integration
def test_lasting_failures_name_the_address_and_the_cure(s3, monkeypatch):
    with pytest.raises(StorageError, match=r"s3://absent/x.*create the bucket"):
        locate("s3://absent/x").read_bytes()
    with pytest.raises(StorageError, match="names no bucket"):
        locate("s3:///x").children()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "s3cret")
    with pytest.raises(StorageError, match="Check the key") as refused:
        s3.children()
    assert "s3cret" not in str(refused.value)


@pytest.mark.integration
def test_a_connection_is_not_mixed_with_the_workers_own_key(s3, seaweed, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.setenv(name, "another")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    with credentials_from(s3_store.connection_variables(seaweed.key_id, seaweed.secret, {"endpoint_url": seaweed.url})):
        with s3.staged() as folder:
            (folder / "file").write_bytes(b"content")
        assert s3.children() == ["file"]


@pytest.mark.integration
def test_an_open_file_keeps_the_connections_key_on_another_thread(s3, seaweed, monkeypatch):
    (s3 / "file").write_bytes(b"content")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another")
    with credentials_from(seaweed.variables), (s3 / "file").open() as stream, ThreadPoolExecutor(1) as pool:
        assert pool.submit(stream.read).result() == b"content"


def test_a_role_in_a_connection_is_refused_and_not_ignored():
    with pytest.raises(ConfigError, match="role_arn"):
        s3_store.connection_variables("id", "secret", {"role_arn": "arn:aws:iam::1:role/trainer"})


def test_without_the_extra_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    s3_store._client.cache_clear()
    with pytest.raises(ConfigError, match=r'pip install "\.\[s3\]"'):
        locate("s3://bucket/file").exists()
