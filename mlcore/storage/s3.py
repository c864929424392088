"""The store in a bucket of Amazon S3, or of a server that speaks its protocol. boto3 is loaded on first use."""

import functools
import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any, BinaryIO

from mlcore.errors import ConfigError
from mlcore.storage.bucket import THREADS, TRANSIENT_STATUSES, WRITER, BucketLocation, Head, Refusal
from mlcore.storage.credentials import variable
from mlcore.storage.location import Entry

_PART_BYTES = 64 << 20
_honours_conditions: set[str] = set()
"""Endpoints that have been seen to refuse a second create."""
KEY_ID, SECRET, TOKEN = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"
PROFILE, REGION, ENDPOINT = "AWS_PROFILE", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL_S3"
_TRANSIENT_CODES = ("ConditionalRequestConflict", "RequestTimeout", "BadDigest")


def connection_variables(login: str | None, password: str | None, extra: Mapping[str, Any]) -> dict[str, str]:
    """Environment variables that give a process the credentials and the endpoint of an Airflow AWS connection."""
    if extra.get("role_arn"):
        raise ConfigError(
            "The connection uses role_arn, which mlcore does not read. Give the role to the workers, or name a "
            "profile that assumes it as profile_name."
        )
    endpoint = (extra.get("service_config") or {}).get("s3", {}).get("endpoint_url") or extra.get("endpoint_url")
    settings = {PROFILE: extra.get("profile_name"), REGION: extra.get("region_name"), ENDPOINT: endpoint}
    key = {
        KEY_ID: login or extra.get("aws_access_key_id"),
        SECRET: password or extra.get("aws_secret_access_key"),
        TOKEN: extra.get("aws_session_token"),
    }
    # Even the empty parts, so that nothing of the worker's own key is mixed in.
    whole_key = {name: value or "" for name, value in key.items()} if key[KEY_ID] or settings[PROFILE] else {}
    return {name: value for name, value in settings.items() if value} | whole_key


def client() -> Any:
    endpoint = variable(ENDPOINT) or variable("AWS_ENDPOINT_URL")
    return _client(os.getpid(), endpoint, *map(variable, (KEY_ID, SECRET, TOKEN, PROFILE, REGION)))


@functools.lru_cache(maxsize=8)
def _client(pid: int, endpoint: str | None, *identity: str | None) -> Any:
    """One for each process, because a forked child must not share its parent's connections."""
    try:
        import boto3
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError
    except ImportError:
        raise ConfigError('An s3:// address needs boto3. In mlcore\'s folder, run: pip install ".[s3]"') from None
    key_id, secret, token, profile, region = identity
    options = Config(retries={"total_max_attempts": 1}, max_pool_connections=2 * THREADS)
    try:
        session = boto3.Session(key_id, secret, token, region, profile_name=profile)
        return session.client("s3", endpoint_url=endpoint, config=options)
    except (BotoCoreError, ValueError) as error:
        raise ConfigError(f"The AWS settings in the Airflow connection or the environment are wrong: {error}") from None


def refusal_of(error: BaseException) -> Refusal | None:
    errors = sys.modules.get("botocore.exceptions")  # Absent if the error is that boto3 is not installed.
    if errors is None or not isinstance(error, errors.BotoCoreError | errors.ClientError):
        return None
    if isinstance(error, errors.NoCredentialsError):  # As a machine's role is while its metadata service is slow.
        return Refusal(401, is_transient=False)
    response = getattr(error, "response", None) or {}
    status, code = response.get("ResponseMetadata", {}).get("HTTPStatusCode"), response.get("Error", {}).get("Code")
    transfer = (
        errors.ConnectionError,
        errors.HTTPClientError,
        errors.IncompleteReadError,
        errors.FlexibleChecksumError,
    )
    is_transient = isinstance(error, transfer) or status in TRANSIENT_STATUSES or code in _TRANSIENT_CODES
    return Refusal(status, is_transient, lacks_bucket=code == "NoSuchBucket")


class S3Location(BucketLocation):
    _access_cure = (
        f"Check the key ({KEY_ID} and {SECRET}, {PROFILE}, or the Airflow connection aws_conn_id), and allow it "
        "s3:ListBucket, s3:GetObject, s3:PutObject and s3:DeleteObject."
    )
    _other_cure = "Check the network, AWS_ENDPOINT_URL and the credentials, then run again."
    _refusal = staticmethod(refusal_of)

    def create(self, content: bytes) -> bool:
        endpoint = client().meta.endpoint_url
        if endpoint in _honours_conditions:
            return super().create(content)
        # Some servers ignore the condition, and every writer would win. So each process tests it with its first create.
        if self.exists() or not super().create(content):
            return False
        if self._put_if_absent(content, "test"):
            self._delete_object()
            raise ConfigError(
                f"{endpoint} ignores If-None-Match, without which two runs could overwrite each other's commits. "
                "Upgrade that server, or choose another root."
            )
        _honours_conditions.add(endpoint)
        return True

    def _head(self) -> Head:
        head = client().head_object(**self._object())

        def fetch(start: int, stop: int) -> bytes:
            part = client().get_object(**self._object(), Range=f"bytes={start}-{stop - 1}", IfMatch=head["ETag"])
            return bytes(part["Body"].read())

        # The names are those of HTTP headers, which a server or a proxy may capitalise.
        metadata = {name.lower(): value for name, value in head["Metadata"].items()}
        return Head(_entry(self.url, head["ContentLength"], head), metadata.get(WRITER), fetch)

    def _get(self, target: BinaryIO) -> None:
        shutil.copyfileobj(client().get_object(**self._object())["Body"], target)

    def _put(self, source: BinaryIO, size: int, token: str | None) -> None:
        s3, labels = client(), {"ContentType": self._type()}
        if token or size < _PART_BYTES:
            condition = {"IfNoneMatch": "*", "Metadata": {WRITER: token}} if token else {}
            s3.put_object(**self._object(), Body=source, **labels, **condition)
            return
        from boto3.s3.transfer import TransferConfig

        parts = TransferConfig(_PART_BYTES, multipart_chunksize=_PART_BYTES, use_threads=False)
        s3.upload_fileobj(source, **self._object(), ExtraArgs=labels, Config=parts)

    def _list(self, delimiter: str) -> tuple[list[Entry], list[str]]:
        query = {"Bucket": self._address()[0], "Prefix": self._prefix(), "Delimiter": delimiter}
        pages = list(client().get_paginator("list_objects_v2").paginate(**query))
        objects = [each for page in pages for each in page.get("Contents", [])]
        prefixes = [each["Prefix"] for page in pages for each in page.get("CommonPrefixes", [])]
        return [_entry(self._url_of(each["Key"]), each["Size"], each) for each in objects], prefixes

    def _remove(self) -> None:
        client().delete_object(**self._object())

    def _delete_folders(self, emptied: list[Entry]) -> None:
        # SeaweedFS goes on listing an emptied folder for some minutes. On Amazon's S3 this finds nothing to remove.
        folders = {folder for entry in emptied for folder in PurePosixPath(self.relative(entry)).parents}
        for folder in sorted(folders, reverse=True) if self._address()[1] else []:
            S3Location(f"{self if folder.name == '' else self / str(folder)}/")._delete_object()

    def _object(self) -> dict[str, str]:
        bucket, name = self._address()
        return {"Bucket": bucket, "Key": name}


def _entry(url: str, size: int, fields: dict[str, Any]) -> Entry:
    """An ETag is not always the MD5 of the content, but other content always has another."""
    tag = fields["ETag"].strip('"')
    # A listing may give fractions of a second, and a header cannot.
    return Entry(url, size, int(fields["LastModified"].timestamp()), tag, f"etag:{tag}:{size}")
