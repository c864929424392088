import numpy as np
import pyarrow as pa
import pytest

from mlcore.config import Pipeline
from mlcore.data.ingest.pieces import as_lists
from mlcore.errors import DataError
from mlcore.tasks import task_class
from tests.pipelines import SETTINGS


def spec_of(*pieces, **settings):
    config = Pipeline(**{**SETTINGS, **settings})
    task = task_class(config.task)
    return task.label_spec(
        config, [task.tally(config, pa.chunked_array([piece]), np.ones(len(piece))) for piece in pieces]
    )


def test_spellings_of_true_are_one_class_named_as_most_rows_spell_it():
    spec = spec_of(["yes", "no", "yes", "no"], ["TRUE", "0", "1", "yes"])
    assert (spec.classes, spec.shares) == (["no", "yes"], [3 / 8, 5 / 8])


def test_the_positive_label_comes_second():
    assert spec_of(["late", "early", "late"], positive_label="early").classes == ["late", "early"]


def test_classes_that_are_numbers_are_in_numeric_order():
    assert spec_of(["10", "9", "1"], task="multiclass").classes == ["1", "9", "10"]


@pytest.mark.parametrize(
    ("labels", "settings", "expected"),
    [
        (["late", "early"], {}, "Set `positive_label`"),
        (["late", "early"], {"positive_label": "lat"}, "needs both classes"),
        (["0", "0"], {}, "needs both classes"),
        (["0", "1", "2"], {}, "task: multiclass"),
        ([str(number / 7) for number in range(99)], {"task": "multiclass"}, "task: regression"),
        ([f"c{number}" for number in range(10_001)], {"task": "multiclass"}, "over 10,000 classes"),
    ],
)
def test_a_label_that_does_not_suit_the_task_is_explained(labels, settings, expected):
    with pytest.raises(DataError, match=expected):
        spec_of(labels, **settings)


def test_the_scale_of_pieces_is_that_of_the_whole():
    values = np.random.default_rng(0).normal([5, 1e6], [2, 300], (500, 2)).astype(np.float32)
    spec = spec_of(as_lists(values[:100]), as_lists(values[100:]), task="regression", label=["a", "b"])
    assert spec.mean == pytest.approx(values.mean(axis=0, dtype=float))
    assert spec.scale == pytest.approx(values.std(axis=0, dtype=float))
