"""The store in a Google Cloud Storage bucket."""

import base64
from typing import Any, BinaryIO

from mlcore.errors import StorageError
from mlcore.storage.bucket import WRITER, BucketLocation, Head
from mlcore.storage.gcs_client import client, refusal_of
from mlcore.storage.location import Entry

# Raw, so that an object stored with `Content-Encoding: gzip` matches its listed size and checksum.
_DOWNLOAD: dict[str, Any] = {"raw_download": True, "retry": None}


class GcsLocation(BucketLocation):
    _access_cure = "Give the credentials the role Storage Object User on the bucket."
    _other_cure = "Check the network and the credentials, then run again."
    _refusal = staticmethod(refusal_of)

    def _head(self) -> Head:
        blob = self._blob()
        blob.reload(retry=None)
        return Head(self._entry(blob), (blob.metadata or {}).get(WRITER), _Generation(self.url, blob).fetch)

    def _get(self, target: BinaryIO) -> None:
        self._blob().download_to_file(target, checksum="crc32c", **_DOWNLOAD)

    def _put(self, source: BinaryIO, size: int, token: str | None) -> None:
        blob = self._blob()
        if token:
            blob.metadata = {WRITER: token}
        options = {"if_generation_match": 0 if token else None, "checksum": "crc32c", "retry": None}
        blob.upload_from_file(source, size=size, content_type=self._type(), **options)

    def _list(self, delimiter: str) -> tuple[list[Entry], list[str]]:
        pages = client().list_blobs(self._address()[0], prefix=self._prefix(), delimiter=delimiter or None, retry=None)
        return [self._entry(blob) for blob in pages], list(pages.prefixes)

    def _remove(self) -> None:
        self._blob().delete(retry=None)

    def _blob(self) -> Any:
        bucket, name = self._address()
        return client().bucket(bucket).blob(name)

    def _entry(self, blob: Any) -> Entry:
        # A listing has neither for an object under a customer-managed key.
        checksum = f"md5:{blob.md5_hash}" if blob.md5_hash else blob.crc32c and f"crc32c:{blob.crc32c}:{blob.size}"
        return Entry(self._url_of(blob.name), blob.size, blob.updated.timestamp(), str(blob.generation), checksum)


class _Generation:
    """Reads ranges of one generation of an object. Read from start to end, it is checked as well."""

    def __init__(self, url: str, blob: Any) -> None:
        import google_crc32c

        self._url, self._blob = url, blob
        self._size, self._expected = blob.size, blob.crc32c
        self._summed = 0
        self._checksum = google_crc32c.Checksum()

    def fetch(self, start: int, stop: int) -> bytes:
        content: bytes = self._blob.download_as_bytes(start=start, end=stop - 1, checksum=None, **_DOWNLOAD)
        if self._expected and start <= self._summed < start + len(content):
            self._checksum.update(content[self._summed - start :])
            self._summed = start + len(content)
            if self._summed == self._size and base64.b64encode(self._checksum.digest()).decode() != self._expected:
                raise StorageError(f"{self._url} was damaged on its way: its checksum differs. Run again.")
        return content
