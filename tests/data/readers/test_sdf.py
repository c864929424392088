import gzip

import pytest

from benchmarks.fuzz_readers import V2000, V3000, fuzz
from mlcore.data.readers import rows as limits
from mlcore.errors import DataError
from tests.data.readers.reading import read, saved

COUNTS = dict.fromkeys(["count_C", "count_H", "count_O", "count_Cl"], "number")
WATER = {"y": -1.5, "count_C": 0, "count_H": 2, "count_O": 1, "count_Cl": 0}
CHLORIDE = {"y": 2, "count_C": 0, "count_H": 1, "count_O": 0, "count_Cl": 1}


@pytest.mark.parametrize(
    "save",
    [str.encode, lambda text: gzip.compress(text.encode()), lambda text: text.replace("\n", "\r\n").rstrip().encode()],
)
def test_both_versions_give_fields_and_atom_counts(tmp_path, save):
    found = read(saved(tmp_path, save(V2000 + V3000), "molecules.sdf"), COUNTS)
    assert (found.rows, found.absent) == ([WATER, CHLORIDE], set())


def test_titles_and_fields_of_several_lines_are_columns_and_a_misspelt_element_is_absent(tmp_path):
    features = {"molecule_name": "category", "NOTE": "text", "count_Xx": "number"}
    found = read(saved(tmp_path, V2000 + V3000, "molecules"), features)
    assert (found["molecule_name"], found["NOTE"], found.absent) == (["water", None], ["a\nb", None], {"count_Xx"})


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("  3  2", "  4  2", "announces 4 atoms and lists 3"),
        ("  3  2", "  2  2", "announces 2 atoms and lists 3"),
        ("  3  2", "  3  9", "announces 9 bonds"),
        ("  3  2", "three", "should count atoms"),
        ("M  END\n", "", "no `M  END`"),
        ("$$$$\n", V2000, "second molecule"),
    ],
)
def test_a_broken_record_is_named(tmp_path, monkeypatch, old, new, reason):
    monkeypatch.setattr(limits, "BLOCK_BYTES", 100)
    monkeypatch.setattr(limits, "PIECE_BYTES", 300)
    path = saved(tmp_path, V3000 + V2000.replace(old, new) + V3000, "molecules.sdf")
    line = V3000.count("\n") + 1
    with pytest.raises(DataError, match=f"line {line}: the record 'water' is broken: .*{reason}"):
        read(path, COUNTS)
    found = read(path, COUNTS, {"max_bad_rows": 1})
    assert (found.rows, len(found.bad)) == ([CHLORIDE] * 2, 1)


def test_a_last_record_without_its_end_is_a_file_cut_short(tmp_path):
    with pytest.raises(DataError, match=r"cut short.*'water'"):
        read(saved(tmp_path, V3000 + V2000[:-9], "molecules.sdf"), COUNTS, {"max_bad_rows": 1})


@pytest.mark.parametrize("kind", ["sdf", "csv", "jsonl"])
def test_damaged_files_raise_nothing_but_mlcores_own_errors(kind):
    outcomes = fuzz(kind, range(150))
    assert outcomes["read"] > 10
    assert outcomes["refused"] > 10
