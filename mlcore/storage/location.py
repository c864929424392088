"""What mlcore asks of a store. A bucket can meet all of it: nothing here renames or locks."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Self


@dataclass(frozen=True)
class Entry:
    """A file as a listing shows it."""

    url: str
    size: int
    modified: float
    stamp: str
    """Changes whenever the content may have."""
    checksum: str | None = field(default=None, compare=False)
    """A digest of the content, where the store keeps one. A listing may lack one that `stat` has."""
    partition_values: dict[str, str | None] | None = field(default=None, compare=False)
    """Columns that a table's log gives to every row of the file."""


@dataclass(frozen=True)
class Location(ABC):
    """A file or a folder. Reading what is absent raises FileNotFoundError; other failures raise StorageError."""

    url: str

    def __truediv__(self, relative: str) -> Self:
        if relative.startswith("/") or ".." in relative.split("/"):
            raise ValueError(f"{relative!r} would leave {self.url}")
        return type(self)(f"{self.url.rstrip('/')}/{relative}")

    def __str__(self) -> str:
        return self.url

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return type(self)(self.url.rpartition("/")[0] or "/")

    def relative(self, inside: "Location | Entry") -> str:
        """The path from this folder to something in it."""
        return inside.url.removeprefix(self.url.rstrip("/") + "/")

    def read_bytes(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    def exists(self) -> bool:
        """Whether this is a file."""
        return self.stat() is not None

    @abstractmethod
    def open(self) -> BinaryIO:
        """A seekable stream of the file."""

    @abstractmethod
    def stat(self) -> Entry | None:
        """The file's entry, or None if this is no file."""

    @abstractmethod
    def write_bytes(self, content: bytes) -> None:
        """Replace the file. A reader sees the old content or the new, never a part."""

    @abstractmethod
    def create(self, content: bytes) -> bool:
        """Write the whole file if it is absent. False means that another writer's file is there."""

    @abstractmethod
    def children(self) -> list[str]:
        """Sorted names of the files and folders directly inside."""

    @abstractmethod
    def files(self, skip: Callable[[str], object] | None = None) -> list[Entry]:
        """Every file at any depth inside, sorted by address. A file or folder whose name `skip` accepts is left out."""

    @abstractmethod
    def delete(self) -> None:
        """Remove this file, or this folder with all in it. What is absent is no error."""

    @abstractmethod
    def fetched(self) -> AbstractContextManager[Path]:
        """This file or folder as a local path, to be read within the block."""

    @abstractmethod
    def replaced(self) -> AbstractContextManager[Path]:
        """A local path to write a large file at. It takes this file's place, whole, once the block has ended."""

    @abstractmethod
    def staged(self) -> AbstractContextManager[Path]:
        """A local folder to write in. What it holds is stored in this folder once the block has ended."""

    @abstractmethod
    def flush(self) -> None:
        """Make all that was stored in this folder outlast a power cut."""

    @abstractmethod
    def copy_whole(self, source: "Location", marker: str, confirm: Callable[[], bool] = lambda: True) -> None:
        """Make this folder a copy of `source`, in which the file `marker` appears only once the rest is there.

        A folder that has its marker is left as it is. Several writers may copy the same source at once.
        `confirm` is asked last, and False leaves the copy without its marker. A `delete_whole` that begins after it
        was asked leaves no usable copy, even if this process is killed.
        """

    @abstractmethod
    def delete_whole(self, marker: str) -> None:
        """Remove this folder, and the file `marker` in it no later than anything else."""

    @abstractmethod
    def sweep(self, before: float) -> None:
        """Remove the store's own leftovers inside, such as temporary files, if they are older than this time."""
