"""A file's bytes: decompressed, and for text, in blocks of whole records."""

import codecs
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from mlcore.data.readers import rows
from mlcore.data.readers.rows import FilePiece, unreadable
from mlcore.errors import DataError
from mlcore.records.data import SourceFile
from mlcore.storage import locate

COMPRESSED_SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".deflate", ".zlib", ".zz")
HEAD_BYTES = 1 << 20
_COMPRESSIONS = {
    "gzip": rb"\x1f\x8b\x08",
    # A zstd stream may start with a skippable frame.
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "bz2": rb"BZh[1-9]1AY&SY",
}
_OTHER_FORMATS = {
    "an Avro file": rb"Obj\x01",
    "an ORC file": rb"ORC[\s\S]{0,3}\0",
    "a Hadoop sequence file": rb"SEQ\x06",
    "an Arrow or Feather file": rb"ARROW1\0",
    "a file of R objects": rb"(RD[AX]\d\n)?X\n\0\0\0",
    "a zip archive or a workbook": rb"PK\x03\x04",
    "compressed with xz": rb"\xfd7zXZ",
}
# That of UTF-32 starts with that of UTF-16, so it comes first.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}

Cut = Callable[[bytes], int]
"""The length of the whole records that some bytes start with."""


@contextmanager
def opened(file: SourceFile) -> Iterator[Any]:
    """The file's content as a stream, which is seekable unless the file is compressed."""
    with locate(file.url).open() as stream:
        codec = _compression(stream.read(1024))
        stream.seek(0)
        if codec is None:
            yield stream
            return
        try:
            yield pa.CompressedInputStream(stream, codec)
        except OSError as error:
            raise unreadable(file, error) from None


def _compression(head: bytes) -> str | None:
    # zlib's two first bytes may also start text or a TFRecord, so it has to be tried. Arrow's gzip reads it too.
    with suppress(zlib.error):
        trial = zlib.decompressobj()
        if trial.decompress(head) and (trial.eof or not head.isascii()):
            return "gzip"
    return next((codec for codec, magic in _COMPRESSIONS.items() if re.match(magic, head)), None)


@dataclass(frozen=True)
class Block:
    data: bytes
    start: int
    line: int
    unfinished: bool = False
    """The file ended here, with no end of a record."""


class Text:
    """A text file as UTF-8 in which `\\n` ends a line. Its encoding is never guessed."""

    def __init__(self, file: SourceFile, encoding: str | None) -> None:
        self.file = file
        with opened(file) as stream:
            self.head: bytes = stream.read(HEAD_BYTES)
            plain = stream.seekable()
        if other := next((name for name, magic in _OTHER_FORMATS.items() if re.match(magic, self.head)), None):
            raise _not_text(file, f"is {other}, which mlcore does not read")
        self._complete = len(self.head) < HEAD_BYTES
        marked = (name for mark, name in _BYTE_ORDER_MARKS.items() if self.head.startswith(mark))
        self.encoding = codecs.lookup(next(marked, encoding or "utf-8")).name.removesuffix("-sig")
        if (
            self.encoding[:3] != "utf"
            and not self.head.isascii()
            and _first_not_utf8(self.head + b"\n" * self._complete) is None
        ):
            raise DataError(
                f"{file.url} is UTF-8, which `data.csv.encoding: {encoding}` would garble. Save it with a byte-order "
                'mark (Excel\'s "CSV UTF-8"), or save all files as UTF-8 and remove the setting.'
            )
        self._bare_returns = b"\r" in self.head and b"\n" not in self.head
        self.splittable = plain and self.encoding == "utf-8" and not self._bare_returns
        if self._bare_returns or self.encoding != "utf-8":
            self._complete = False
            self.head = next(self._chunks(0, None, HEAD_BYTES), b"")
        if b"\0" in self.head[:512].partition(b"\n")[0]:
            raise _not_text(file, "is in no format that mlcore knows, unless `data.csv.encoding` should be utf-16-le")
        self._check_utf8(self.head, line=1)
        self.start = len(codecs.BOM_UTF8) if self.head.startswith(codecs.BOM_UTF8) else 0

    def blocks(self, piece: FilePiece, cut: Cut) -> Iterator[Block]:
        """The piece as blocks of whole records."""
        start, line, rest = max(piece.start, self.start), piece.line, b""
        for chunk in self._chunks(start, piece.end, rows.BLOCK_BYTES):
            data = rest + chunk
            self._check_utf8(data, line)
            length = cut(data)
            if length:
                yield Block(data[:length], start, line)
                start, line = start + length, line + data.count(b"\n", 0, length)
            rest = data[length:]
            if len(rest) > rows.MAX_ROW_BYTES:
                raise DataError(
                    f"{self.file.url}, line {line}: the row is longer than the limit of {rows.MAX_ROW_BYTES >> 20} "
                    "MiB. Look there for a quote that is never closed, or a missing end of a record."
                )
        if rest:
            self._check_utf8(rest + b"\n", line)
            yield Block(rest, start, line, unfinished=True)

    def pieces(self, body: FilePiece, cut: Cut) -> list[FilePiece]:
        """One quick pass, since only the bytes before a line tell its number, and whether it is inside quotes."""
        if not self.splittable:
            return [FilePiece(self.file)]
        pieces, start, line = [], 0, 1
        for block in self.blocks(body, cut):
            if block.start > max(start, body.start) and block.start + len(block.data) - start > rows.PIECE_BYTES:
                pieces.append(FilePiece(self.file, start, block.start, line))
                start, line = block.start, block.line
        return [*pieces, FilePiece(self.file, start, None, line)]

    def _chunks(self, start: int, end: int | None, size: int) -> Iterator[bytes]:
        with pa.BufferReader(self.head) if self._complete else opened(self.file) as stored:
            try:
                stream = pa.transcoding_input_stream(pa.input_stream(stored), self.encoding, "utf-8")
                stream.seek(start) if stream.seekable() else stream.read(start)
                while chunk := stream.read(size if end is None else min(size, end - start)):
                    yield chunk.replace(b"\r", b"\n") if self._bare_returns else chunk
                    start += len(chunk)
            except UnicodeError:
                raise self._undecodable(self.file.url) from None

    def _check_utf8(self, data: bytes, line: int) -> None:
        if (offset := _first_not_utf8(data)) is not None:
            line += data.count(b"\n", 0, offset)
            raise self._undecodable(f"{self.file.url}, line {line},")

    def _undecodable(self, where: str) -> DataError:
        return DataError(
            f"{where} is not {self.encoding} text, or the file is cut short. Save it as UTF-8, or name its encoding as "
            "`data.csv.encoding`. For a CSV file from Excel in Western Europe or the Americas, that is `cp1252`."
        )


def _first_not_utf8(data: bytes) -> int | None:
    """The offset of a byte that UTF-8 cannot have there. The bytes may end within a character."""
    try:
        if not data.isascii():
            codecs.getincrementaldecoder("utf-8")().decode(data)
    except UnicodeDecodeError as error:
        return error.start
    return None


def _not_text(file: SourceFile, what: str) -> DataError:
    return DataError(
        f"{file.url} is not a text file: it {what}. Save it as CSV or Parquet, narrow `data.path` to leave it out, "
        "or set `data.reader`."
    )


def after_last_line(data: bytes) -> int:
    return data.rfind(b"\n") + 1
