"""The store in a bucket of Amazon S3, or of a server that speaks its protocol."""

import shutil
from pathlib import PurePosixPath
from typing import Any, BinaryIO

from mlcore.errors import ConfigError
from mlcore.storage.bucket import WRITER, BucketLocation, Head
from mlcore.storage.location import Entry
from mlcore.storage.s3_client import KEY_ID, PROFILE, SECRET, client, refusal_of

_PART_BYTES = 64 << 20
_honours_conditions: set[str] = set()
"""Endpoints that have been seen to refuse a second create."""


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
