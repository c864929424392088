"""The store on a local or mounted disk."""

import errno
import glob
import os
import shutil
import stat
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from mlcore.errors import StorageError
from mlcore.storage.location import Entry, Location

_TEMPORARY = ".mlcore-tmp-"


class LocalLocation(Location):
    @property
    def path(self) -> Path:
        return Path(self.url)

    def open(self) -> BinaryIO:
        with self._explained("read"):
            return self.path.open("rb")

    def stat(self) -> Entry | None:
        with self._explained("read"):
            try:
                found = self.path.stat()
            except (FileNotFoundError, NotADirectoryError):
                return None
        if not stat.S_ISREG(found.st_mode):
            return None
        # The change time also moves when a tool rewrites a file and restores its modification time.
        stamp = f"{found.st_size}-{found.st_mtime_ns}-{found.st_ctime_ns}-{found.st_ino}"
        return Entry(self.url, found.st_size, found.st_mtime, stamp)

    def write_bytes(self, content: bytes) -> None:
        with self.replaced() as temporary:
            temporary.write_bytes(content)

    def create(self, content: bytes) -> bool:
        with self._temporary() as temporary:
            temporary.write_bytes(content)
            _sync(temporary)
            try:
                self.path.hardlink_to(temporary)
            except FileExistsError:
                return False
            _sync(self.path.parent)
        return True

    def children(self) -> list[str]:
        with self._explained("list"):
            try:
                return sorted(_visible(os.listdir(self.url)))  # noqa: PTH208 - a Path for each name is slow
            except (FileNotFoundError, NotADirectoryError):
                if self.path.is_symlink() and not self.path.exists():
                    raise StorageError(
                        f"{self.url} is a link to {self.path.readlink()}, which is not there. "
                        "Mount or restore that, or remove the link."
                    ) from None
                return []

    def files(self, skip: Callable[[str], object] | None = None) -> list[Entry]:
        return sorted(self._walk(skip, frozenset()), key=lambda entry: entry.url)

    def _walk(self, skip: Callable[[str], object] | None, above: frozenset[str]) -> Iterator[Entry]:
        """Follows links, except one that leads back to a folder which holds it."""
        real = os.path.realpath(self.url)
        if any(f"{folder}/".startswith(f"{real}/") for folder in above):
            return
        for inside in (self / name for name in self.children() if not (skip and skip(name))):
            entry = inside.stat()
            yield from [entry] if entry else inside._walk(skip, above | {real})

    def delete(self) -> None:
        with self._explained("remove"):
            _remove(self.path)

    @contextmanager
    def fetched(self) -> Iterator[Path]:
        if not self.path.exists():
            raise FileNotFoundError(self.url)
        if not set(self.url) & set("[]*?\\"):
            yield self.path
            return
        # TensorFlow takes the path of a model's variables for a pattern, and would find nothing.
        with tempfile.TemporaryDirectory(prefix="mlcore-") as folder:
            link = Path(folder, self.name)
            link.symlink_to(self.path.absolute())
            yield link

    @contextmanager
    def replaced(self) -> Iterator[Path]:
        with self._temporary() as temporary:
            yield temporary
            _sync(temporary)
            temporary.replace(self.path)

    @contextmanager
    def staged(self) -> Iterator[Path]:
        with self._explained("write"):
            self.path.mkdir(parents=True, exist_ok=True)
        yield self.path

    def flush(self) -> None:
        with self._explained("write"):
            _sync_tree(self.path)

    def copy_whole(self, source: Location, marker: str, confirm: Callable[[], bool] = lambda: True) -> None:
        if (self / marker).exists():
            return
        with source.fetched() as original, self._aside(self.name) as copy, self._explained("write"):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            _copy_tree(original, copy)
            if not (copy / marker).is_file():
                raise FileNotFoundError(str(source / marker))
            _sync_tree(copy)
            while confirm() and not _renamed(copy, self.path) and not (self / marker).exists():
                self._discard(self.path)
            _sync(self.path.parent)

    def delete_whole(self, marker: str) -> None:
        # Copies that are under way go first, so that none can be renamed into place afterwards.
        copies = self.path.parent.parent.glob(f"{_TEMPORARY}*-{glob.escape(self.name)}")
        for folder in [*copies, self.path]:
            self._discard(folder)

    def _discard(self, folder: Path) -> None:
        with self._aside("discarded") as doomed, self._explained("remove"), suppress(FileNotFoundError):
            folder.rename(doomed)

    def sweep(self, before: float) -> None:
        # All are listed first, because removing one makes its folder look new.
        old = []
        for folder, folders, names in os.walk(self.url, topdown=False):
            # The folders at the top are the layout. A server may be watching one that is still empty.
            leftovers = [name for name in folders + names if name.startswith(_TEMPORARY)]
            for path in (Path(folder, name) for name in leftovers + (_visible(folders) if folder != self.url else [])):
                with suppress(OSError):
                    if path.lstat().st_mtime < before:
                        old.append(path)
        for path in old:
            # A folder that holds anything refuses to go.
            with suppress(OSError):
                if path.name.startswith(_TEMPORARY):
                    _remove(path)
                else:
                    path.rmdir()

    @contextmanager
    def _aside(self, label: str) -> Iterator[Path]:
        """A temporary name on the same disk, which a reader who lists this folder's siblings does not see."""
        aside = self.path.parent.with_name(f"{_TEMPORARY}{uuid.uuid4().hex}-{label}")
        try:
            yield aside
        finally:
            shutil.rmtree(aside, ignore_errors=True)

    @contextmanager
    def _temporary(self) -> Iterator[Path]:
        temporary = self.path.with_name(_TEMPORARY + uuid.uuid4().hex)
        with self._explained("write"):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            try:
                yield temporary
            finally:
                temporary.unlink(missing_ok=True)

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise
        except OSError as error:
            cure = "Check the free space and the permissions there, then run again."
            cause = os.strerror(error.errno) if error.errno else error
            raise StorageError(f"Cannot {action} {self.url}: {cause}. {cure}") from error


def _visible(names: Iterable[str]) -> list[str]:
    return [name for name in names if not name.startswith(_TEMPORARY)]


def _remove(path: Path) -> None:
    # Two processes may remove one folder at once; each then misses files that it has listed.
    while os.path.lexists(path):
        with suppress(FileNotFoundError):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()


def _renamed(folder: Path, target: Path) -> bool:
    try:
        folder.rename(target)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
            return False
        raise
    return True


def _copy_tree(source: Path, target: Path) -> None:
    """Unlike `shutil.copytree`, this stops at the first error and keeps its type."""
    target.mkdir()
    for child in source.iterdir():
        if child.is_dir():
            _copy_tree(child, target / child.name)
        else:
            shutil.copyfile(child, target / child.name)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network file systems cannot sync a folder.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


def _sync_tree(root: Path) -> None:
    for folder, _, names in os.walk(root):
        for name in [*names, "."]:
            _sync(Path(folder, name))
