import pytest

from mlcore.errors import DataError
from tests.data.readers.reading import read, saved

ROWS = "y,x,Country,tier\n1,1,DE,1.0\n2,oops,FR,1\n,3,DE,2\n4,4,NO,2\n,5,FR,2\n6,6,,1\n"


@pytest.mark.parametrize(
    ("where", "labels", "dropped"),
    [
        ({"country": "DE"}, [1], 1),
        ({"country": ["DE", "NO"]}, [1, 4], 1),
        ({"country": ["DE", "NO"], "tier": 1}, [1], 0),
        ({"country": "NO", "shop": "a"}, [4], 0),
        ({"shop": "b"}, [], 0),
    ],
)
def test_other_rows_are_neither_used_nor_counted_nor_found_fault_with(tmp_path, where, labels, dropped):
    found = read(saved(tmp_path, ROWS, "shop=a/rows.csv"), data={"where": where})
    assert (found["y"], found.dropped, found.bad) == (labels, dropped, [])


def test_a_bad_row_keeps_its_line_and_a_missing_column_is_named(tmp_path):
    with pytest.raises(DataError, match="line 3: column 'x' holds 'oops'"):
        read(saved(tmp_path, ROWS), data={"where": {"country": "FR"}})
    with pytest.raises(DataError, match=r"no column 'land'.*data\.where"):
        read(saved(tmp_path, ROWS), data={"where": {"land": "FR"}})
