"""A real S3 server on loopback: SeaweedFS."""

import json
import secrets
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.hosts import free_addresses
from tests.programs import program, server

BUCKET = "bucket"
PORTS = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]


@dataclass(frozen=True)
class Seaweed:
    url: str
    key_id: str
    secret: str

    @property
    def variables(self):
        """The environment with which a process reaches the server."""
        return {"AWS_ENDPOINT_URL": self.url, "AWS_ACCESS_KEY_ID": self.key_id, "AWS_SECRET_ACCESS_KEY": self.secret}

    @property
    def connection(self):
        """The value of an AIRFLOW_CONN_ variable."""
        extra = {"endpoint_url": self.url}
        return json.dumps({"conn_type": "aws", "login": self.key_id, "password": self.secret, "extra": extra})

    def client(self):
        session = boto3.Session(self.key_id, self.secret)
        return session.client("s3", endpoint_url=self.url, config=Config(retries={"total_max_attempts": 1}))


@contextmanager
def running_seaweed(folder):
    """It keeps its files in `folder`, and has the empty bucket s3://bucket. An early write may wait 15 s."""
    ports = [address.rpartition(":")[2] for address in free_addresses(len(PORTS))]
    seaweed = Seaweed(f"http://127.0.0.1:{ports[0]}", "tester", secrets.token_hex(16))
    key = {"accessKey": seaweed.key_id, "secretKey": seaweed.secret}
    identity = {"name": "tester", "credentials": [key], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = [
        program("weed"),
        *["server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"],
        *["-master.volumeSizeLimitMB=256", "-volume.max=40", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"],
        *(f"-{name}={port}" for name, port in zip(PORTS, ports, strict=True)),
    ]
    client = seaweed.client()

    def stores_an_object():
        with suppress(BotoCoreError, ClientError):
            client.create_bucket(Bucket=BUCKET)
        with suppress(BotoCoreError, ClientError):
            client.put_object(Bucket=BUCKET, Key="ready", Body=b"ready")
            return client.delete_object(Bucket=BUCKET, Key="ready")
        return False

    try:
        with server(command, folder, stores_an_object):
            yield seaweed
    finally:
        for port in ports:
            for socket in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                socket.unlink()
