"""Structure-data files of molecules, V2000 and V3000: each record's data fields, and its atoms counted by element."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from mlcore.data.readers.names import name_key, rows_of_records
from mlcore.data.readers.rows import BadRow, FilePiece, Format, RawRows, cut_short
from mlcore.data.readers.settings import ParseSettings
from mlcore.data.readers.streams import Text
from mlcore.records.data import SourceFile

TITLE = "molecule_name"
_PERIODIC_TABLE = """
    H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As Se Br Kr Rb Sr Y Zr Nb Mo
    Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb Dy Ho Er Tm Yb Lu Hf Ta W Re Os Ir Pt Au Hg Tl
    Pb Bi Po At Rn Fr Ra Ac Th Pa U Np Pu Am Cm Bk Cf Es Fm Md No Lr Rf Db Sg Bh Hs Mt Ds Rg Cn Nh Fl Mc Lv Ts Og
"""
_COUNT_COLUMNS = {symbol.lower(): f"count_{symbol}" for symbol in _PERIODIC_TABLE.split()}
_COUNT_COLUMNS |= {"d": "count_H", "t": "count_H"}
_RECORD_END = re.compile(rb"^\$\$\$\$[ \t\r]*\n", re.MULTILINE)
_FIELD_HEADER = re.compile(r">[^<]*<([^>]+)>|> *(DT\d+)")
_V2000_ATOM = re.compile(r"(?:\s*[-+]?\d*\.\d+){3}\s+(\S+)", re.ASCII)


class _BrokenError(ValueError):
    """What is wrong with a record."""


def split(file: SourceFile, settings: ParseSettings) -> list[FilePiece]:
    return Text(file, settings.csv.encoding).pieces(FilePiece(file), _after_last_record)


def read(piece: FilePiece, settings: ParseSettings) -> Iterator[RawRows]:
    file = piece.file
    wanted = set(map(name_key, settings.names))
    for block in Text(file, settings.csv.encoding).blocks(piece, _after_last_record):
        *contents, rest = _RECORD_END.split(block.data + b"\n")
        records, origins, bad = [], [], []
        line = block.line
        for content in contents:
            lines = content.decode().replace("\r", "").split("\n")
            try:
                if content.strip():
                    records.append(_record(lines))
                    origins.append((line, content))
            except _BrokenError as fault:
                reason = f"the record {lines[0].strip()[:80]!r} is broken: {fault}. Correct or remove it."
                bad.append(BadRow.at(file, line, reason, content))
            line += len(lines)
        if rest.strip():
            title = rest.partition(b"\n")[0].decode().strip()[:80]
            raise cut_short(file, f"the record {title!r}, from line {line}, does not end with $$$$")
        seen = set().union(*records)
        zeros = {name: 0 for name in _COUNT_COLUMNS.values() if name in seen or name_key(name) in wanted}
        yield from rows_of_records([zeros | record for record in records], origins, bad, settings, file)


def _after_last_record(data: bytes) -> int:
    return max((end.end() for end in _RECORD_END.finditer(data)), default=0)


def _record(lines: list[str]) -> dict[str, Any]:
    end = next((index for index, line in enumerate(lines) if index > 3 and line.split() == ["M", "END"]), None)
    if end is None:
        raise _BrokenError("it has no `M  END` line after its three header lines and its counts line")
    table = lines[3:end]
    symbols = _v3000_atoms(table) if "V3000" in table[0] else _v2000_atoms(table)
    # Placeholders such as R# and * are no elements.
    counts = Counter(_COUNT_COLUMNS[symbol] for symbol in map(str.lower, symbols) if symbol in _COUNT_COLUMNS)
    return {TITLE: lines[0].strip(), **counts, **_fields(lines[end + 1 :])}


def _v2000_atoms(table: list[str]) -> list[str]:
    counts = re.match(r"([ \d]{2}\d)([ \d]{2}\d)", table[0], re.ASCII)
    if not counts or not all(count.strip().isdigit() for count in counts.groups()):
        raise _BrokenError(f"its fourth line should count atoms and bonds, and is {table[0][:40]!r}")
    atoms, bonds = int(counts[1]), int(counts[2])
    symbols = [atom[1] for atom in map(_V2000_ATOM.match, table[1:]) if atom]
    if len(symbols) != atoms:
        raise _BrokenError(f"it announces {atoms} atoms and lists {len(symbols)}")
    if len(table) <= atoms + bonds:
        raise _BrokenError(f"it announces {bonds} bonds and lists fewer")
    return symbols


def _v3000_atoms(table: list[str]) -> list[str]:
    joined = "\n".join(line.rstrip().removeprefix("M  V30 ") for line in table[1:]).replace("-\n", "")
    counts = re.search(r"^\s*COUNTS +(\d{1,9}) ", joined, re.MULTILINE | re.ASCII)
    if not counts:
        raise _BrokenError("it has no `M  V30 COUNTS` line")
    block = joined.partition("BEGIN ATOM\n")[2].partition("END ATOM")[0]
    atoms = [fields for fields in map(str.split, block.splitlines()) if len(fields) >= 5]
    if len(atoms) != int(counts[1]):
        raise _BrokenError(f"it announces {counts[1]} atoms and lists {len(atoms)}")
    return [fields[1] for fields in atoms]


def _fields(lines: list[str]) -> dict[str, str]:
    fields: dict[str, list[str]] = {}
    value: list[str] | None = None
    for line in lines:
        if header := _FIELD_HEADER.match(line):
            name = (header[1] or header[2]).strip()
            if name in fields:
                raise _BrokenError(f"it has the field {name[:80]!r} twice, so a $$$$ line may be missing")
            value = fields[name] = []
        elif line.split() == ["M", "END"]:
            raise _BrokenError("it holds a second molecule, so a $$$$ line is missing")
        elif not line.strip():
            value = None
        elif value is not None:
            value.append(line.rstrip())
    return {name: "\n".join(value) for name, value in fields.items()}


FORMAT = Format(
    read,
    split,
    suffixes=(".sdf", ".sd"),
    recognises=lambda head: re.match(rb"(.*\n){3}.*V[23]000", head) is not None,
)
