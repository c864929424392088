"""What every object store has in common. A cloud adds only its requests for one object and for a listing."""

import io
import mimetypes
import tempfile
import uuid
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, TypeVar

from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_chain, wait_random

from mlcore.errors import StorageError
from mlcore.storage.location import Entry, Location
from mlcore.storage.ranges import open_ranges
from mlcore.storage.threads import in_threads

T = TypeVar("T")
WRITER = "mlcore-writer"
"""The key, in an object's metadata, of the token that `create` gave it."""
PAUSES = (0.2, 0.5, 1, 2, 4, 8, 16, 30)
"""The longest wait, in seconds, before each repeat of a request."""
TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
THREADS = 8


@dataclass(frozen=True)
class Head:
    """One version of an object."""

    entry: Entry
    writer: str | None
    """The token that `create` gave it."""
    fetch: Callable[[int, int], bytes]
    """Requests its bytes from a start to a stop, and fails if it has been replaced."""


@dataclass(frozen=True)
class Refusal:
    """What an error of a cloud's client means."""

    status: int | None
    is_transient: bool
    lacks_bucket: bool = False


class BucketLocation(Location):
    """Each abstract method makes one try, and lets the client's errors through."""

    _access_cure: ClassVar[str]
    _other_cure: ClassVar[str]

    @staticmethod
    @abstractmethod
    def _refusal(error: BaseException) -> Refusal | None:
        """None if the error is not the client's."""

    @abstractmethod
    def _head(self) -> Head: ...

    @abstractmethod
    def _get(self, target: BinaryIO) -> None: ...

    @abstractmethod
    def _put(self, source: BinaryIO, size: int, token: str | None) -> None:
        """With a token, only if the object is absent."""

    @abstractmethod
    def _list(self, delimiter: str) -> tuple[list[Entry], list[str]]:
        """The objects under `_prefix`, and with a delimiter the common prefixes."""

    @abstractmethod
    def _remove(self) -> None: ...

    def open(self) -> BinaryIO:
        # Arrow reads on threads of its own, which lack the caller's credentials.
        head, context = self._found(), copy_context()

        def fetch(start: int, stop: int) -> bytes:
            try:
                return context.copy().run(self._request, "read", lambda: head.fetch(start, stop))
            except (FileNotFoundError, FileExistsError):
                raise StorageError(f"{self.url} was replaced or removed while it was read. Run again.") from None

        return open_ranges(head.entry.size, fetch)

    def read_bytes(self) -> bytes:
        self._download(content := io.BytesIO())
        return content.getvalue()

    def stat(self) -> Entry | None:
        with suppress(FileNotFoundError):
            return self._found().entry
        return None

    def write_bytes(self, content: bytes) -> None:
        self._request("write", lambda: self._put(io.BytesIO(content), len(content), None))

    def create(self, content: bytes) -> bool:
        # If a reply is lost, the repeated request finds the object there. The token tells whose it is.
        token = uuid.uuid4().hex
        while not self._put_if_absent(content, token):
            with suppress(FileNotFoundError):
                return self._found().writer == token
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
        in_threads(lambda entry: type(self)(entry.url)._delete_object(), entries, THREADS)
        self._delete_folders(entries)

    @contextmanager
    def fetched(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="mlcore-") as scratch:
            target = Path(scratch, self.name)
            # Joining refuses an object name that would leave the folder.
            files = {target: self} if self.exists() else {target / name: self / name for name in self._names()}
            if not files:
                raise FileNotFoundError(self.url)
            in_threads(lambda path: files[path]._save_as(path), list(files), THREADS)
            yield target

    @contextmanager
    def replaced(self) -> Iterator[Path]:
        with self.parent.staged() as folder:
            yield folder / self.name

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

    def _request(self, action: str, send: Callable[[], T]) -> T:
        """Raises FileNotFoundError for an absent object, and FileExistsError for one that fails a condition."""
        try:
            return with_retries(send, lambda error: bool((refusal := self._refusal(error)) and refusal.is_transient))
        except Exception as error:
            if (refusal := self._refusal(error)) is None:
                raise
            if refusal.status == 404 and action in ("read", "remove") and not refusal.lacks_bucket:
                raise FileNotFoundError(self.url) from None
            if refusal.status == 412:
                raise FileExistsError(self.url) from None
            cure = self._access_cure if refusal.status in (401, 403) else self._other_cure
            if refusal.status == 404:
                cure = "Check the bucket's name, and create the bucket if it does not exist."
            raise StorageError(f"Cannot {action} {self.url}: {error}. {cure}") from error

    def _found(self) -> Head:
        if self._address()[1] in ("", self._prefix()):  # The address is a folder's.
            raise FileNotFoundError(self.url)
        return self._request("read", self._head)

    def _download(self, target: BinaryIO) -> None:
        def send() -> None:
            target.seek(0)
            target.truncate()
            self._get(target)

        self._request("read", send)

    def _save_as(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as target:
            self._download(target)

    def _upload(self, path: Path) -> None:
        def send() -> None:
            with path.open("rb") as source:
                self._put(source, path.stat().st_size, None)

        self._request("write", send)

    def _put_if_absent(self, content: bytes, token: str) -> bool:
        with suppress(FileExistsError):
            self._request("write", lambda: self._put(io.BytesIO(content), len(content), token))
            return True
        return False

    def _listed(self, delimiter: str = "") -> tuple[list[Entry], list[str]]:
        return self._request("list", lambda: self._list(delimiter))

    def _delete_object(self) -> None:
        with suppress(FileNotFoundError):
            self._request("remove", self._remove)

    def _delete_folders(self, emptied: list[Entry]) -> None:
        """For a server that keeps folders apart from the objects in them."""

    def _address(self) -> tuple[str, str]:
        """The bucket, and the object's name."""
        scheme, _, path = self.url.partition("://")
        bucket, _, name = path.partition("/")
        if not (bucket[:1].isalnum() and bucket[-1:].isalnum()):
            raise StorageError(f"{self.url} names no bucket. Write it as {scheme}://bucket/folder.")
        return bucket, name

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
        in_threads(lambda name: (self / name)._upload(folder / name), list(names), THREADS)


def with_retries(send: Callable[[], T], is_transient: Callable[[Any], bool]) -> T:
    """Call `send` until it succeeds or the failure is lasting.

    The clients' own retries are switched off in favour of these: they differ between versions, skip some writes, and
    do not repeat a download that was cut short or whose checksum was wrong.
    """
    pauses = wait_chain(*(wait_random(pause / 2, pause) for pause in PAUSES))
    retry, stop = retry_if_exception(is_transient), stop_after_attempt(len(PAUSES) + 1)
    return Retrying(retry=retry, wait=pauses, stop=stop, reraise=True)(send)


def _names_in(folder: Path) -> set[str]:
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
