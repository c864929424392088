"""Rows that training never showed get a sound answer from the default model, or stop the batch."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import mlcore
from mlcore.serving.batch import predict_file
from tests.pipelines import LAST_DAY, write_project

pytestmark = pytest.mark.usefixtures("models_loaded_once")

FEATURES = {
    **{"age": "number", "member": "category", "city": "category", "code": "category", "seen": "timestamp"},
    **{"extras": "tags", "note": "text"},
}
CITIES = {"Köln": 0, "ΟΔΟΣ": 10, "ガス": 20, "us": 30, "US": 40}
FILLER = "please read this long form letter before the request"


def claims(day, rows=400):
    random = np.random.default_rng(day.toordinal())
    frame = pd.DataFrame(
        {
            "age": random.uniform(20, 80, rows).round(1),
            "member": random.random(rows) < 0.5,
            "city": random.choice(list(CITIES), rows),
            "code": [f"0{each}" for each in random.integers(2100, 2108, rows)],
            "seen": [f"{day} {hour:02}:00" for hour in random.integers(0, 24, rows)],
            "extras": random.choice(["Roof|Glass", "Roof", "Glass"], rows),
            "note": [f"{FILLER} " * random.choice([1, 20]) + random.choice(["calm", "storm"]) for _ in range(rows)],
        }
    )
    # Highest at both ends, so that neither 0 nor the median is a neutral age.
    cost = (frame.age - 50) ** 2 / 5 + frame.city.map(CITIES) + 40 * frame.note.str.endswith("storm")
    return frame.assign(cost=(frame.member * cost).round(2))


ROWS = claims(LAST_DAY, 200).drop(columns="cost")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("claims")
    file = write_project(folder, claims, days=5, task="regression", label="cost", features=FEATURES)
    return file, mlcore.run(file, LAST_DAY)


@pytest.fixture(scope="module")
def served(trained):
    """The bare SavedModel, as TF Serving calls it."""
    model = tf.saved_model.load(trained[1].model_path)

    def call(**changes):
        rows = ROWS.assign(**changes)
        texts = {name: tf.constant(rows[name].astype(str)) for name in FEATURES.keys() - {"age"}}
        texts["extras"] = tf.strings.split(texts["extras"], "|").to_tensor()
        return model.signatures["serving_default"](age=tf.constant(rows.age, tf.float32), **texts)["prediction"].numpy()

    return call


def test_a_blank_in_a_column_that_had_none_gets_the_mean_answer(served):
    over_ages = np.mean([served(age=age) for age in np.linspace(21, 79, 30)], axis=0)
    np.testing.assert_allclose(served(age=np.nan), over_ages, atol=4)
    assert served(age=0.0).mean() > 1.5 * over_ages.mean() > 1.5 * 1.3 * served(age=50.0).mean()
    over_members = (served(member=True) + served(member=False)) / 2
    for never_met in ("", "perhaps"):
        np.testing.assert_allclose(served(member=never_met), over_members, rtol=0.2, atol=1)
    np.testing.assert_allclose(served(seen=""), served(), atol=10)


def test_a_blank_changes_no_other_row(served):
    np.testing.assert_allclose(served(age=ROWS.age.mask(ROWS.index % 2 == 0))[1::2], served()[1::2], atol=1e-3)


@pytest.mark.parametrize(
    ("name", "known", "others"),
    [
        ("member", "true", ["1", "1.0", "Yes", "t", "WAHR"]),
        ("member", "false", ["0", "n", "ЛОЖЬ"]),
        ("city", "Köln", ["KÖLN", "Ko\u0308ln", "\uff2bö\uff4c\uff4e", " köln."]),
        ("city", "ΟΔΟΣ", ["οδος", "Οδοσ"]),
        ("city", "ガス", ["ｶﾞｽ", "ガス。"]),
        ("extras", "Roof|Glass", ["glass|ROOF"]),
    ],
)
def test_another_spelling_of_a_known_value_is_that_value(served, name, known, others):
    for other in others:
        np.testing.assert_array_equal(served(**{name: other}), served(**{name: known}))


def test_a_spelling_that_fits_two_values_is_neither(served):
    assert served(city="US").mean() > served(city="us").mean() + 2
    np.testing.assert_array_equal(served(city="Us"), served(city="Paris"))
    np.testing.assert_array_equal(served(city="Koln"), served(city="Paris"))


def test_a_label_that_is_never_negative_gets_no_negative_prediction(served):
    assert served(member=False).min() == 0


def test_the_end_of_a_long_text_is_read(served):
    storm, calm = (served(member=True, note=f"{FILLER} " * 20 + word).mean() for word in ("storm", "calm"))
    assert storm - calm > 25


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"code": ROWS.code.astype(int)}, r"'code' is unknown .* 200 of 200 .* holds '210\d', .* knows '0210\d'"),
        ({"code": "unset"}, "'code' is unknown .* 200 of 200"),
        ({"age": np.nan}, "'age' is blank in 200 of 200"),
        ({"note": ""}, "'note' is blank in 200 of 200"),
        ({"age": ROWS.age * 365}, "'age' lies far outside"),
        ({"age": 0}, "'age' lies far outside"),
    ],
)
def test_a_broken_column_stops_the_batch_and_nothing_is_written(trained, tmp_path, change, message):
    ROWS.assign(**change).to_csv(tmp_path / "in.csv", index=False)
    with pytest.raises(mlcore.DataError, match=f"{message}.*predict.on_anomaly: warn"):
        predict_file(mlcore.load_config(trained[0]), tmp_path / "in.csv", tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()


@pytest.mark.parametrize(
    ("rows", "overrides", "warning"),
    [
        (ROWS.assign(code=ROWS.code.astype(int)), ["predict.on_anomaly=warn"], "'code' is unknown"),
        (ROWS[:1].assign(age=np.nan, extras="|".join(map(str, range(40)))), [], "'age' is blank in 1 of 1"),
        (ROWS[:60].assign(code="09999"), [], "'code' is unknown"),
        (ROWS.assign(age=ROWS.age.mask(ROWS.index % 5 == 0), note="a " * 300), [], "blank in 40 of 200"),
        (ROWS[ROWS.age > 65].assign(member=1, city="KÖLN"), [], None),
    ],
    ids=["allowed", "one row", "one new branch", "some blanks", "a subset in other spellings"],
)
def test_other_rows_are_scored(trained, caplog, rows, overrides, warning):
    with caplog.at_level("WARNING", "mlcore"):
        scored = mlcore.predict(mlcore.load_config(trained[0], overrides), rows)
    assert np.isfinite(scored.prediction).sum() == len(rows)
    assert warning in caplog.text if warning else not caplog.text
    assert ("'note' is cut at its `max_tokens`, 256" in caplog.text) == (rows.note.iloc[0] == "a " * 300)
