"""Small files that are read as one batch give what they give one by one."""

import pandas as pd
import pyarrow as pa
import pytest

from mlcore.data.readers.reading import read_piece, read_pieces
from mlcore.data.readers.rows import FilePiece
from mlcore.data.readers.settings import parse_settings
from mlcore.errors import DataError
from tests.data.readers.reading import pipeline, saved, source_file

PLAIN = "x,t,y\n1.234,2024-01-13,1\n2,2024-01-14,\n"
FEATURES = {"x": "number", "t": "timestamp"}


def both_ways(paths, features=FEATURES, **settings):
    """The number of batches, if the outcome is that of reading each file alone."""
    parsing = parse_settings(pipeline(features, {"max_bad_rows": 9}, **settings), {})
    pieces = [FilePiece(source_file(path)) for path in paths]

    def outcome(batches):
        try:
            batches = list(batches)
        except DataError as error:
            return str(error), None
        notes = [row for each in batches for row in each.bad]
        rows = pa.concat_tables([each.table for each in batches]).to_pylist()
        return (rows, sum(each.dropped for each in batches), notes), len(batches)

    found, batches = outcome(read_pieces(pieces, parsing, None))
    assert found == outcome(batch for piece in pieces for batch in read_piece(piece, parsing))[0]
    return batches


@pytest.mark.parametrize("split", [{}, {"eval": 0.1, "test": 0.1}], ids=["days", "hash"])
@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "jsonl", "parquet"])
def test_files_that_are_alike_make_one_batch(tmp_path, suffix, split):
    paths = [tmp_path / f"{index}.{suffix}" for index in range(20)]
    for index, path in enumerate(paths):
        rows = pd.DataFrame({"x": [index + 0.5, 2.0], "t": "2024-01-13", "note": ['a "b", c', "d"], "y": [1.5, 2.5]})
        if suffix == "parquet":
            rows.to_parquet(path)
        else:
            rows.to_json(path, orient="records", lines=True) if suffix == "jsonl" else rows.to_csv(path, index=False)
    assert both_ways(paths, split=split) == 1


@pytest.mark.parametrize(
    "odd",
    [
        "x,t,y\n3,2024-01-15,1",
        "x,t,y\n",
        "y,x,t\n1,3,2024-01-15\n",
        "x,t,y\n3,2024-01-15,1\nthree,2024-01-15,1\n",
        "x,t,y\n3,2024-01-15\n",
        "x,t,y\n3,2024-01-15,1\nTotal,3,1\n",
        'x,t,y\n"3,5",2024-01-15,1\n',
        "x,t,y\n3%,2024-01-15,1\n",
        "x,t,y\n3,01/02/2024,1\n",
        "x,t,y\n3,13/02/2024,1\n",
        'x,t,y\n3,"2024-01-15,1\n',
        "x;t;y\n3,5;2024-01-15;1\n",
        b"x,t,y,z\n3,2024-01-15,1,caf\xe9\n",
    ],
)
def test_an_odd_file_keeps_its_own_reading_and_spoils_no_other(tmp_path, odd):
    both_ways([saved(tmp_path, each, f"{index}.csv") for index, each in enumerate([PLAIN, odd, PLAIN, odd])])


def test_each_file_keeps_the_columns_of_its_folder(tmp_path):
    paths = [saved(tmp_path, PLAIN, f"region={region}/{index}.csv") for region in "ab" for index in range(2)]
    assert both_ways(paths, FEATURES | {"region": "category"}) == 2
