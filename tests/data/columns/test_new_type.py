import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import mlcore
from mlcore.cli.drafting.sample import guess_column
from mlcore.config.features import COLUMN_TYPES, ColumnType
from mlcore.data.columns.tensors import tf
from mlcore.errors import ConfigError
from tests.pipelines import BRIEF_TRAINING, LAST_DAY, write_project


def paints(day):
    channels = np.random.default_rng(day.toordinal()).integers(0, 256, (200, 3))
    return pd.DataFrame(
        {
            "paint": ["#{:02X}{:02X}{:02X}".format(*each) for each in channels],
            "size": channels[:, 1],
            "sold": (channels[:, 0] > 127).astype(int),
        }
    )


def test_a_new_column_type_is_one_module_and_one_registration(tmp_path, monkeypatch):
    file = write_project(tmp_path, paints, features={"paint": "colour", "size": "number"}, train=BRIEF_TRAINING)
    with pytest.raises(ConfigError, match="'colour' is not valid"):
        mlcore.load_config(file)
    colour = ColumnType("tests.data.columns.colours:ColourValues", "tests.data.columns.colours:ColourTensors")
    monkeypatch.setitem(COLUMN_TYPES, "colour", colour)

    result = mlcore.run(file, LAST_DAY)

    assert result.status == "live" and result.metrics["auc"] > 0.95
    serve = tf.saved_model.load(result.model_path).signatures["serving_default"]
    assert serve(paint=tf.constant([" #F00080", "#100080"]), size=tf.zeros(2))["prediction"].numpy().tolist() == [1, 0]
    assert "redness" in (tmp_path / result.report_path).read_text()
    assert guess_column("paint", pa.array(paints(LAST_DAY).paint), np.zeros(200)).type == "colour"
