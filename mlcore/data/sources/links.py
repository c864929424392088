"""The files that a data file's cells name, such as images. Their content is part of the data's version."""

from mlcore.config import Pipeline
from mlcore.config.features import COLUMN_TYPES
from mlcore.data.columns.declared import columns_of
from mlcore.data.readers.digests import digested
from mlcore.data.readers.settings import ParseSettings, parse_settings
from mlcore.errors import ConfigError, DataError, UserCodeError
from mlcore.records.base import Record
from mlcore.records.data import SourceFile
from mlcore.storage import Location, entry_of
from mlcore.storage.fingerprints import fingerprint
from mlcore.storage.threads import in_threads
from mlcore.storage.workspace import Workspace

_THREADS = 16


class _Links(Record):
    json_indent = None

    of: str
    """The content of the data file, and how it was read."""
    addresses: list[str]


def with_links(files: list[SourceFile], config: Pipeline) -> list[SourceFile]:
    """Each file with the digest of what it links to."""
    if not any(COLUMN_TYPES[column.type].has_links for column in columns_of(config)):
        return files
    home, settings = Workspace.of(config).home, parse_settings(config, {})
    return [file.model_copy(update={"linked": _linked_digest(file, settings, home)}) for file in files]


def check_links(file: SourceFile, settings: ParseSettings, home: Location) -> None:
    """Raise unless the linked files are still as they were planned."""
    if file.linked and _linked_digest(file, settings, home) != file.linked:
        raise DataError(
            f"A file that {file.url} names has changed since the run was planned. "
            "Run again (in Airflow, clear the plan task) once they are all complete."
        )


def _linked_digest(file: SourceFile, settings: ParseSettings, home: Location) -> str | None:
    memory = home / f"digests/{fingerprint('links', file.url)}"
    addresses = _addresses(file, settings, memory / "addresses.json")
    entries = in_threads(entry_of, addresses, _THREADS)
    digests = {each.url: each.digest for each in digested(list(filter(None, entries)), memory / "files.json")}
    return fingerprint([entry and digests[entry.url] for entry in entries]) if addresses else None


def _addresses(file: SourceFile, settings: ParseSettings, memory: Location) -> list[str]:
    """The data file is read only when it is new."""
    columns = [column for column in settings.columns if COLUMN_TYPES[column.type].has_links]
    kept = settings.model_dump(include={"csv", "header", "reader", "where"})
    settings = ParseSettings(columns=columns, refuses_bad_rows=False, **kept)
    key, known = fingerprint(file.digest, settings), _Links.read_if_present(memory)
    if known and known.of == key:
        return known.addresses
    try:
        from mlcore.data.readers.reading import links_in
    except ImportError as error:  # The light wheel brings no readers.
        raise ConfigError(
            f"Planning reads {file.url} to find the images that it names ({error}). "
            "Install the readers where the plan is made: pip install pyarrow numpy google-crc32c"
        ) from None

    try:
        addresses = list(dict.fromkeys(links_in(file, settings)))
    except (DataError, UserCodeError):  # Validation reports a file that cannot be read.
        return []
    _Links(of=key, addresses=addresses).write(memory)
    return addresses
