"""Many numbers enter the transform graph as one tensor."""

import numpy as np
import pandas as pd
import pytest

from mlcore.features.transform import analysis
from mlcore.features.transform.files import place_of, read_examples
from mlcore.learners.labelled import labelled
from mlcore.records.training import Exported, Transformed
from mlcore.serving.predictor import load_model
from tests.pipelines import network_project, run_to

NAMES = [f"f{index}" for index in range(analysis._MOST_SINGLE_NUMBERS + 1, 0, -1)]
FEATURES = {"colour": "category", **dict.fromkeys(NAMES, "number")}
MODULE = """
import tensorflow as tf

def preprocessing_fn(inputs):
    return {"all": tf.stack([each for name, each in inputs.items() if name != "colour"], 1), "y": inputs["y"]}
"""


def wide(day):
    rows = pd.DataFrame(np.random.default_rng(day.toordinal()).normal(size=(200, len(NAMES))), columns=NAMES)
    return rows.assign(colour="red", y=3 * rows.f7 - rows.f30, f2=rows.f2.mask(rows.f2 > 1))


@pytest.mark.parametrize("module", [None, "module.py"])
def test_packing_changes_no_example_and_the_export_takes_each_by_name(tmp_path, monkeypatch, module):
    (tmp_path / "module.py").write_text(MODULE)
    file = network_project(tmp_path, wide, task="regression", label="y", features=FEATURES, module_file=module)
    packed = run_to(file, "export")
    monkeypatch.setattr(analysis, "_MOST_SINGLE_NUMBERS", 1000)
    single = run_to(file, "transform", f"root={tmp_path / 'other'}")

    first, second = (each.output("transform", Transformed) for each in (packed, single))
    assert first.value.tensors == second.value.tensors
    one, other = (read_examples(place_of(each.value.files["train"][0], each.files)) for each in (first, second))
    assert one.to_pydict() == other.to_pydict()
    rows = next(labelled(packed, "test"))
    predicted = load_model(packed.output("export", Exported).files / "model").outputs(rows)
    assert np.corrcoef(predicted, rows["y"].to_numpy())[0, 1] > 0.95
