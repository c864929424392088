"""What every object store has in common. A cloud adds only its requests for one object and for a listing."""

import contextvars
import mimetypes
import random
import tempfile
import time
import uuid
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from mlcore.errors import StorageError
from mlcore.storage.location import Entry, Location

T = TypeVar("T")
WRITER = "mlcore-writer"
"""The key, in an object's metadata, of the token that `create` gave it."""
PAUSES = (0.2, 0.5, 1, 2, 4, 8, 16, 30)
"""The longest wait, in seconds, before each repeat of a request."""
TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
THREADS = 8


class BucketLocation(Location):
    @abstractmethod
    def _put_if_absent(self, content: bytes, token: str) -> bool: ...

    @abstractmethod
    def _writer(self) -> str | None:
        """The object's token. Raises FileNotFoundError if there is no object."""

    @abstractmethod
    def _listed(self, delimiter: str = "") -> tuple[list[Entry], list[str]]:
        """The objects under `_prefix`, and with a delimiter the common prefixes."""

    @abstractmethod
    def _delete_object(self) -> None: ...

    @abstractmethod
    def _download(self, target: Path) -> None: ...

    @abstractmethod
    def _upload(self, source: Path) -> None: ...

    def create(self, content: bytes) -> bool:
        # If a reply is lost, the repeated request finds the object there. The token tells whose it is.
        token = uuid.uuid4().hex
        while not self._put_if_absent(content, token):
            with suppress(FileNotFoundError):
                return self._writer() == token
        return True

    def children(self) -> list[str]:
        entries, prefixes = self._listed(delimiter="/")
        names = [*map(self.relative, entries), *(prefix.removeprefix(self._prefix()) for prefix in prefixes)]
        return sorted({name.rstrip("/") for name in names} - {""})

    def files(self, skip: Callable[[str], object] | None = None) -> list[Entry]:
        # Consoles and some tools mark a folder with an empty object whose name ends in a slash.
        entries = sorted((each for each in self._listed()[0] if not each.url.endswith("/")), key=lambda each: each.url)
        return [each for each in entries if not (skip and any(map(skip, self.relative(each).split("/"))))]

    def delete(self) -> None:
        if self._address()[1]:
            self._delete_object()
        entries = self._listed()[0]
        _in_parallel(lambda entry: type(self)(entry.url)._delete_object(), entries)
        self._delete_folders(entries)

    @contextmanager
    def fetched(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="mlcore-") as scratch:
            target = Path(scratch, self.name)
            # Joining refuses an object name that would leave the folder.
            files = {target: self} if self.exists() else {target / name: self / name for name in self._names()}
            if not files:
                raise FileNotFoundError(self.url)
            for path in files:
                path.parent.mkdir(parents=True, exist_ok=True)
            _in_parallel(lambda path: files[path]._download(path), files)
            yield target

    @contextmanager
    def staged(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="mlcore-") as scratch:
            yield Path(scratch)
            self._upload_all(Path(scratch), _names_in(Path(scratch)))

    def flush(self) -> None:
        """An object is durable once its upload has been answered."""

    def copy_whole(self, source: Location, marker: str, confirm: Callable[[], bool] = lambda: True) -> None:
        if (self / marker).exists():
            return
        with source.fetched() as original:
            if not (original / marker).is_file():
                raise FileNotFoundError(str(source / marker))
            missing = rest = _names_in(original) - {marker}
            while missing:
                self._upload_all(original, missing)
                # A rollback may have been removing the folder meanwhile.
                missing = rest - self._names()
            if confirm():
                self._upload_all(original, [marker])

    def delete_whole(self, marker: str) -> None:
        (self / marker)._delete_object()
        self.delete()

    def sweep(self, before: float) -> None:
        """A bucket has neither temporary files nor empty folders."""

    def _delete_folders(self, emptied: list[Entry]) -> None:
        """For a server that keeps folders apart from the objects in them."""

    def _address(self) -> tuple[str, str]:
        """The bucket, and the object's name."""
        scheme, _, path = self.url.partition("://")
        bucket, _, name = path.partition("/")
        if not (bucket[:1].isalnum() and bucket[-1:].isalnum()):
            raise StorageError(f"{self.url} names no bucket. Write it as {scheme}://bucket/folder.")
        return bucket, name

    def _is_folder(self) -> bool:
        """Whether the address alone rules out a file."""
        return self._address()[1] in ("", self._prefix())

    def _prefix(self) -> str:
        name = self._address()[1].rstrip("/")
        return f"{name}/" if name else ""

    def _url_of(self, name: str) -> str:
        return f"{self.url.partition('://')[0]}://{self._address()[0]}/{name}"

    def _type(self) -> str:
        """Lets a browser show a report straight from the bucket."""
        kind, compression = mimetypes.guess_type(self.name)
        return kind if kind and not compression else "application/octet-stream"

    def _names(self) -> set[str]:
        return {self.relative(entry) for entry in self.files()}

    def _upload_all(self, folder: Path, names: Iterable[str]) -> None:
        _in_parallel(lambda name: (self / name)._upload(folder / name), names)


def with_retries(send: Callable[[], T], is_transient: Callable[[Exception], bool]) -> T:
    """Call `send` until it succeeds or the failure is lasting.

    The clients' own retries are switched off in favour of these: they differ between versions, skip some writes, and
    do not repeat a download that was cut short or whose checksum was wrong.
    """
    for pause in PAUSES:
        try:
            return send()
        except Exception as error:
            if not is_transient(error):
                raise
        time.sleep(pause * random.uniform(0.5, 1))
    return send()


def _names_in(folder: Path) -> set[str]:
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def _in_parallel(work: Callable[[T], None], items: Iterable[T]) -> None:
    pool = ThreadPoolExecutor(THREADS)
    try:
        # Each thread needs the caller's context, which may hold the credentials.
        for future in [pool.submit(contextvars.copy_context().run, work, item) for item in items]:
            future.result()
    finally:
        pool.shutdown(cancel_futures=True)
