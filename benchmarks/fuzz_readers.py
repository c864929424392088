"""Feeds damaged files to the readers. Each must be read, or refused with one of mlcore's own errors.

python -m benchmarks.fuzz_readers --cases 10000
"""

import argparse
import gzip
import random
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from mlcore.config import Pipeline
from mlcore.data.readers.digests import undigested
from mlcore.data.readers.reading import read_piece
from mlcore.data.readers.rows import FilePiece
from mlcore.data.readers.settings import parse_settings
from mlcore.errors import DataError
from mlcore.storage import locate

V2000 = """water
  test

  3  2  0  0  0  0  0  0  0  0999 V2000
    0.0000    0.0000    0.1173 O   0  0
    0.0000    0.7572   -0.4692 H   0  0
-1000.0000-1000.7572   -0.4692 D   0  0
  1  2  1  0
  1  3  1  0
M  END
> <y>
-1.5

>  25  <NOTE>  (1)
a
b

$$$$
"""
V3000 = """
  test

  0  0  0     0  0            999 V3000
M  V30 BEGIN CTAB
M  V30 COUNTS 3 1 0 0 0
M  V30 BEGIN ATOM
M  V30 1 Cl 0 0 -
M  V30 0 0
M  V30 2 H 1.27 0 0 0
M  V30 3 R# 2 0 0 0
M  V30 END ATOM
M  V30 BEGIN BOND
M  V30 1 1 1 2
M  V30 END BOND
M  V30 END CTAB
M  END
> <y>
2

$$$$
"""
SAMPLES = {
    "sdf": [V2000 + V3000, V3000 * 2],
    "csv": [
        'y,x,city,t,v\n1,2.5,"Köln, ""DE""",2024-03-14T15:30:00Z,"[1, 2]"\n0,NA,"a\nb",2024-03-15,\n',
        "Title\r\n\r\nY;X;City;T;V;\r\n1;1.234,5;Köln;14.03.2024 15:30;1 2;\r\n;;;;;\r\n0;2;7.0;1.3.24;3 4;\r\n",
        'y\tx\tcity\tt\tv\n1\t1,400\t5" disk\t1710430200\t1|2\n0\t227\t\t14 Mar 2024 3:30 PM +01:00\t\n',
    ],
    "jsonl": [
        '{"y": 1, "x": 2.5, "city": "Köln", "t": "2024-03-14", "v": [1, 2], "o": {"a": [1]}}\n'
        '{"y": 0, "x": null, "city": 7, "t": 1710430200, "v": [0.5, null], "o": [[1], "b"]}\n'
    ],
}
FEATURES = {
    "x": "number",
    "count_H": "number",
    "city": "category",
    "NOTE": "text",
    "t": "timestamp",
    "v": {"type": "number", "shape": [2]},
}
INSERTS = [
    *(bytes([byte]) for byte in b",;\t|\"'\n\r \0.-+/:e09[]{}<>\xff\xe4\x81"),
    *(text.encode() for text in ("\ufeff", "\u2212", "\u0663", "\u00b2", "$$$$\n", "M  END\n", "V3000", "9" * 30)),
    *(b"1e999", b"NaN", b"true", b"null", b'""', b"\\ud800", b"0000", b"9999"),
]


def damaged(kind: str, seed: int) -> bytes:
    choose = random.Random(seed)
    text = choose.choice(SAMPLES[kind])
    content = bytearray(text.encode(choose.choice(["utf-8"] * 6 + ["utf-16", "cp1252"])))
    if choose.random() < 0.05:
        content = bytearray(gzip.compress(content, mtime=0))
    for _ in range(choose.choice([1, 1, 2, 3, 8])):
        start = choose.randrange(len(content) + 1)
        end = start + choose.choice([0, 0, 0, 1, 1, 4, 30, 1000])
        elsewhere = choose.randrange(len(content) + 1)
        content[start:end] = choose.choice([b"", choose.choice(INSERTS), content[elsewhere : elsewhere + 9]])
    return bytes(content)


def fuzz(kind: str, seeds: Iterable[int]) -> Counter[str]:
    outcomes: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"rows.{kind}")
        for seed in seeds:
            data = {"path": str(path), "max_bad_rows": seed % 2, "time_column": None if seed % 3 else "t"}
            config = {"name": "fuzz", "task": "regression", "label": "y", "features": FEATURES, "data": data}
            settings = parse_settings(Pipeline.model_validate(config | {"schedule": {"timezone": "Asia/Tokyo"}}), {})
            path.write_bytes(damaged(kind, seed))
            entry = locate(path).stat()
            assert entry
            try:
                for batch in read_piece(FilePiece(undigested(entry)), settings):
                    batch.table.validate(full=True)
                    batch.table.to_pylist()
            except DataError:
                outcomes["refused"] += 1
            except Exception as error:
                error.add_note(f"{kind}, seed {seed}: {path.read_bytes()!r}")
                raise
            else:
                outcomes["read"] += 1
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=10_000, help="damaged files of each kind")
    cases = parser.parse_args().cases
    for kind in SAMPLES:
        outcomes = fuzz(kind, range(cases))
        print(f"{kind}: {outcomes['read']:,} read, {outcomes['refused']:,} refused, no other error")


if __name__ == "__main__":
    main()
