import lightgbm
import numpy as np
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from mlcore.learners.trees.compiled import CompiledForest
from mlcore.learners.trees.forest import MAX_LEAVES, Forest

CATEGORIES = [0, 1]


def rows(random, count, columns, missing):
    """Two categories, then numbers of very different sizes, some with few values."""
    numbers = random.normal(size=(count, columns)) * 10.0 ** np.resize([0, -6, 9, 1], columns)
    numbers[:, ::3] = numbers[:, ::3].round()
    matrix = np.column_stack([random.integers(3, size=count), random.integers(40, size=count) * 7, numbers])
    return np.where(random.random(matrix.shape) < missing, np.nan, matrix).astype(np.float32)


def booster_on(matrix, random, objective, rounds, **options):
    signal = np.sin(np.nan_to_num(matrix, nan=2.0)) @ random.normal(size=matrix.shape[1])
    classes = {"l2": 0, "binary": 2, "multiclass": 3}[objective]
    target = np.floor(3 * signal) % classes if classes else signal
    options |= {"objective": objective, "num_class": max(1, classes * (classes > 2)), "verbose": -1, "num_threads": 1}
    data = lightgbm.Dataset(matrix, target, weight=random.random(len(target)) + 0.5, categorical_feature=CATEGORIES)
    return lightgbm.train({"min_data_in_leaf": 2, "min_data_per_group": 3, "cat_smooth": 1, **options}, data, rounds)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 2**16),
    objectives=st.sampled_from([["l2"], ["binary"], ["multiclass"], ["l2", "l2", "l2"]]),
    columns=st.integers(1, 9),
    missing=st.sampled_from([0, 0.2]),
    rounds=st.sampled_from([1, 10, 50]),
    leaves=st.sampled_from([2, MAX_LEAVES, MAX_LEAVES + 1, 120]),
    extra=st.booleans(),
)
def test_compiled_trees_equal_lightgbm(seed, objectives, columns, missing, rounds, leaves, extra):
    random = np.random.default_rng(seed)
    seen = rows(random, 300, columns, missing)
    boosters = [booster_on(seen, random, each, rounds, num_leaves=leaves, extra_trees=extra) for each in objectives]
    forest = Forest.of([each.dump_model() for each in boosters])

    new = rows(random, 900, columns, 0.1)
    new[:50, 1] = random.integers(400, size=50)
    # Values on a threshold, and the next float32 above it. LightGBM takes what is within 1e-35 of zero for zero.
    cuts = forest.splits[(forest.splits["ids"] == 0) & (abs(forest.splits["threshold"]) > 1e-30)]
    cuts = cuts[cuts["threshold"] < 1e38][:400]
    new[np.arange(len(cuts)), cuts["column"]] = cuts["threshold"]
    new[400 + np.arange(len(cuts)), cuts["column"]] = np.nextafter(cuts["threshold"], np.float32(np.inf))
    matrix = np.concatenate([seen, new])

    expected = np.column_stack([each.predict(matrix, raw_score=True) for each in boosters])
    np.testing.assert_allclose(CompiledForest(forest)(tf.constant(matrix)), expected, atol=1e-5, rtol=0)


def test_a_forest_followed_by_another_gives_the_sum_of_both():
    random = np.random.default_rng(0)
    matrix = rows(random, 300, 3, 0.1)
    boosters = [booster_on(matrix, random, "multiclass", 3, num_leaves=leaves) for leaves in (70, 5)]
    first, second = (Forest.of([each.dump_model()]) for each in boosters)
    expected = sum(each.predict(matrix, raw_score=True) for each in boosters)
    np.testing.assert_allclose(CompiledForest(first.followed_by(second))(tf.constant(matrix)), expected, atol=1e-5)


def test_trees_with_no_split_give_their_constant_for_any_number_of_rows():
    data = lightgbm.Dataset(np.zeros((5, 2)), np.full(5, 3.0))
    compiled = CompiledForest(Forest.of([lightgbm.train({"verbose": -1, "num_threads": 1}, data, 3).dump_model()]))
    call = tf.function(compiled.__call__, input_signature=[tf.TensorSpec([None, 2])], autograph=False)
    for count in (0, 1, 4096, 5000):
        np.testing.assert_array_equal(call(tf.zeros([count, 2])), np.full((count, 1), 3.0))
