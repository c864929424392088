"""One transform of columns that are hard in different ways."""

import numpy as np
import pyarrow as pa
import pytest

from mlcore.data.columns.vocabulary import read_vocabulary
from mlcore.features.transform.files import place_of, read_examples
from mlcore.features.transform.graph import load_graph
from mlcore.records.training import Transformed
from tests.pipelines import days_ago, run_to, sales, write_project

FEATURES = {
    "size": "number",
    "holey": "number",
    "constant": "number",
    "blank": "number",
    "colour": "category",
    "odd": "category",
    "id": "category",
    "shop": {"type": "category", "max_size": 2, "min_count": 1, "hash_buckets": 50},
    "aisle": {"type": "category", "max_size": 2, "min_count": 1, "hash_buckets": 50},
    "listed": {"type": "category", "vocabulary": "listed.txt"},
    "note": {"type": "text", "max_tokens": 3},
}


def awkward(day):
    rows = sales(day, 60)
    held_out = day >= days_ago(1)
    return rows.assign(
        size=rows["size"] + 1000 * held_out,
        holey=["", "inf", "NaN", "1", "3", "2"] * 10,
        constant=0.1,
        blank="",
        colour="pink" if held_out else rows.colour,
        odd=["two\nlines", "", "7.0", "50%", "two%0Alines", "02116"] * 10,
        id=[f"{day}-{row}" for row in range(60)],
        shop=list("aaabbc") * 10,
        aisle=list("xyyyyyyyyyyyyyyyyyyy") * 3,
        listed=list("pq") * 30,
        note=["Très bon", "bon bon bon marché", ""] * 20,
    )


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    (folder / "listed.txt").write_text("q\nr\n")
    # The held-out days differ on purpose, so that it shows if they are analysed.
    file = write_project(folder, awkward, features=FEATURES, validate={"drift": False})
    return run_to(file, "transform").output("transform", Transformed)


def spec_of(output, feature):
    return next(spec for spec in output.value.tensors if feature in spec.features)


def transformed(output, feature, values):
    """What the graph makes of these values of one feature, with the others missing."""
    types = {spec.name: pa.float64() if spec.type == "number" else pa.string() for spec in output.value.inputs}
    table = pa.table(
        {name: pa.array(values if name == feature else [None] * len(values), kind) for name, kind in types.items()}
    )
    outputs = load_graph((output.files / "graph").url).apply(table, output.value.inputs)
    spec = spec_of(output, feature)
    return (
        outputs[spec.name].tolist()
        if spec.kind == "tokens"
        else outputs[spec.name][:, spec.features.index(feature)].tolist()
    )


def test_only_the_training_split_is_analysed(output):
    numbers = spec_of(output, "size")
    assert numbers.mean[0] == pytest.approx(np.mean([sales(days_ago(age), 60)["size"] for age in (2, 3, 4)]))
    assert not any(b"pink" in entry for entry in read_vocabulary(output.files / "graph", "categories"))


def test_what_is_not_finite_is_left_out_of_the_statistics_and_flagged(output):
    assert transformed(output, "holey", [None, np.inf, 2, 3]) == pytest.approx([0, 0, 0, 1.5**0.5])
    flags = read_examples(place_of(output.value.files["train"][0], output.files))["numbers_missing"].to_pylist()
    assert [row[1] for row in flags[:6]] == [1, 1, 1, 0, 0, 0]


@pytest.mark.parametrize("feature", ["constant", "blank"])
def test_a_column_that_says_nothing_gives_zeros(output, feature):
    assert transformed(output, feature, [0.1, None, 5]) == [0, 0, 0]


def test_a_wild_value_stays_finite(output):
    assert transformed(output, "size", [3e38]) == [10]


def test_odd_values_each_have_an_id(output):
    ids = transformed(output, "odd", ["two\nlines", "", "7", "50%", "two%0Alines", "02116", None])
    assert len(set(ids[:6])) == 6
    assert min(ids) >= spec_of(output, "odd").reserved
    assert ids[6] == ids[1]


def test_unknown_values_share_their_features_reserved_id(output):
    assert transformed(output, "odd", ["2116", "red"]) == [1, 1]
    assert transformed(output, "colour", ["pink"]) == [0]


def test_a_column_of_ids_adds_nothing_to_the_vocabulary(output):
    assert not [entry for entry in read_vocabulary(output.files / "graph", "categories") if entry.startswith(b"2:")]


def test_max_size_applies_to_each_feature(output):
    spec = spec_of(output, "shop")
    assert sorted(read_vocabulary(output.files / "graph", spec.vocabulary)) == [b"0:a", b"0:b", b"1:x", b"1:y"]


def test_unknown_values_spread_over_their_features_buckets(output):
    ids = transformed(output, "aisle", [str(number) for number in range(200)])
    assert len(set(ids)) > 40
    assert set(ids) <= set(range(50, 100))


def test_a_vocabulary_file_replaces_what_the_data_holds(output):
    assert transformed(output, "listed", ["p", "q", "r"]) == [0, 1, 2]


def test_text_is_padded_and_cut(output):
    assert transformed(output, "note", ["BON inconnu", "bon tres bon tres", ""]) == [[1, 0, -1], [1, 2, 1], [-1] * 3]
