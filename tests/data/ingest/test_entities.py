import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from mlcore.data.ingest.entities import Values, find_copies, find_entities, names_entities


def values(frame):
    frame = frame.sample(frac=1, random_state=0)
    found = {name: Values.of(name, pa.array(frame[name]), frame[name].dtype == object) for name in frame}
    key, label = found.pop("id", None), found.pop("y")
    return key, list(found.values()), [label]


def customers(rng, count=400, each=6, label="fixed", jitter=0.0, **static):
    """Each customer has attributes that stay the same, a level of its own, and something that varies."""
    who, level = np.repeat(np.arange(count), each), rng.normal(size=count)
    static = static or {"age": rng.integers(20, 80, count), "income": rng.lognormal(10, 0.5, count).round()}
    columns = {
        name: cells[who] + jitter * rng.normal(size=len(who)) if jitter else cells[who]
        for name, cells in static.items()
    }
    y = {
        "fixed": (level > 0).astype(str).astype(object)[who],
        "level": level[who] + 0.4 * rng.normal(size=len(who)),
        "own": rng.normal(size=len(who)),
    }[label]
    return pd.DataFrame(
        {"id": who.astype(str).astype(object), **columns, "spent": rng.gamma(3, 9, len(who)).round(2), "y": y}
    )


def codes(rng, count, size):
    return rng.integers(count, size=size).astype(str).astype(object)


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.mark.parametrize("label", ["fixed", "level"])
@pytest.mark.parametrize("coarse", [False, True])
def test_features_that_tell_customers_apart_keep_each_one_whole(rng, label, coarse):
    static = {"age": rng.integers(20, 80, 400), **{name: codes(rng, 6, 400) for name in "abcd"}} if coarse else {}
    key, features, labels = values(customers(rng, label=label, **static))
    found = find_entities(features, labels)
    assert "spent" not in found.names
    assert pd.Series(found.groups).groupby(key.hashes).nunique().max() == 1
    assert names_entities(key, features, labels)


def test_rows_that_are_only_close_are_told_by_their_id(rng):
    key, features, labels = values(customers(rng, jitter=0.02, **{name: rng.normal(size=400) for name in "abc"}))
    assert find_entities(features, labels) is None
    assert names_entities(key, features, labels)


def ordinary_tables(rng):
    count = 3000
    coarse = pd.DataFrame({name: codes(rng, 4, count) for name in "abcde"})
    yield coarse.assign(y=np.where((coarse.a == coarse.b) | (coarse.c == "0"), "yes", "no").astype(object))
    size = rng.lognormal(size=count)
    yield pd.DataFrame({"w": size.round(2), "h": (2 * size).round(1), "y": size + 0.01 * rng.normal(size=count)})
    yield customers(rng, label="own")
    brands = customers(rng, label="level")
    yield brands.assign(brand=brands.id)
    idle = rng.random(count) < 0.4
    yield pd.DataFrame({name: np.where(idle, 0, rng.normal(size=count)) for name in "abcy"})
    x = rng.normal(size=count).round(4)
    yield pd.DataFrame({"x": x, "id": codes(rng, 500, count), "y": x + rng.normal(size=count)})


def test_ordinary_tables_have_no_entities_and_no_copies(rng):
    for number, frame in enumerate(ordinary_tables(rng)):
        key, features, labels = values(frame)
        assert find_entities(features, labels) is None, number
        assert find_copies(features, labels) is None, number
        assert key is None or not names_entities(key, features, labels), number


@pytest.mark.parametrize("copied", [20, 2000])
@pytest.mark.parametrize("kind", ["measurements", "coarse"])
def test_copies_are_found_by_their_features_or_else_by_their_label(rng, kind, copied):
    if kind == "coarse":
        frame = pd.DataFrame({"a": codes(rng, 5, 2000), "b": codes(rng, 9, 2000), "y": rng.normal(size=2000)})
    else:
        frame = pd.DataFrame(
            {"a": rng.normal(size=2000).round(3), "b": rng.normal(size=2000).round(3), "y": codes(rng, 2, 2000)}
        )
    _, features, labels = values(pd.concat([frame, frame[:copied]]))
    assert find_copies(features, labels).names == ["a", "b", "y"][: 3 if kind == "coarse" else 2]
