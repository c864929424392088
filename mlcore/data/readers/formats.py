"""The file formats, and which of them a file is in."""

from pathlib import PurePosixPath

from mlcore.data.readers import delimited, json_lines, parquet, sdf, tfrecords, user_reader
from mlcore.data.readers.rows import Format
from mlcore.data.readers.settings import ParseSettings
from mlcore.data.readers.streams import COMPRESSED_SUFFIXES, opened
from mlcore.records.data import SourceFile

FORMATS = [
    delimited.FORMAT,
    parquet.FORMAT,
    json_lines.FORMAT,
    tfrecords.FORMAT,
    sdf.FORMAT,
]


def format_of(file: SourceFile, settings: ParseSettings) -> Format:
    """By the name's ending, else by the first bytes, else delimited text."""
    if settings.reader:
        return user_reader.FORMAT
    name = PurePosixPath(file.url.lower())
    suffix = (name.with_suffix("") if name.suffix in COMPRESSED_SUFFIXES else name).suffix
    if named := next((each for each in FORMATS if suffix in each.suffixes), None):
        return named
    with opened(file) as stream:
        head = stream.read(1024)
    return next((each for each in FORMATS if each.recognises(head)), delimited.FORMAT)
