"""What the days before the window still count for."""

import pytest

from mlcore.errors import DataError
from mlcore.validation.window import judge_inputs
from tests.validation.days import SETTINGS, Project, date, orders, profiled, thousandfold

OTHER_TOLERANCE = "validate.features.shop.tolerance=2"
ONE_DAY = "data.window_days=1"


@pytest.fixture
def project(tmp_path):
    """Three good days that have been judged."""
    project = Project(tmp_path, data=SETTINGS["data"] | {"window_days": 3})
    project.write_days(range(3))
    project.validate(2)
    return project


def with_a_broken_day(project):
    project.write_days([3], price=thousandfold, region=["a", "b"] * 200)
    project.write_days([4, 5], region=["a", "b"] * 200)
    assert left_out(project.validate(5)) == [date(3)]


def left_out(output):
    return [each.date for each in output.value.left_out]


def assert_stops(project, number, *overrides):
    project.write_days([number], price=thousandfold, region=["a", "b"] * 200)
    with pytest.raises(DataError, match="times larger"):
        project.validate(number, *overrides)


@pytest.mark.parametrize("change", [OTHER_TOLERANCE, "gate.slices=[region]", "features.items=category"])
def test_a_broken_day_stays_out_and_vouches_for_nothing_after_a_change_of_settings(project, change):
    with_a_broken_day(project)
    assert left_out(project.validate(5, change)) == [date(3)]
    assert_stops(project, 6, change)


def test_settings_that_admit_a_day_do_so_for_themselves_alone(project):
    with_a_broken_day(project)
    assert left_out(project.validate(5, "validate.features.price.drift=false")) == []
    assert_stops(project, 6, OTHER_TOLERANCE, ONE_DAY)


def test_settings_that_stop_every_day_erase_no_history(project):
    with pytest.raises(DataError, match="min_rows"):
        project.validate(2, "validate.min_rows=1000")
    assert_stops(project, 3, OTHER_TOLERANCE, ONE_DAY)


def test_a_stopped_day_does_not_pass_for_lack_of_days_to_compare_with(project):
    with_a_broken_day(project)
    project.write_days(range(3), rows=390)
    assert left_out(project.validate(5, OTHER_TOLERANCE)) == [date(3)]
    assert left_out(project.validate(5, "validate.features.price.drift=false")) == []


def test_later_days_are_no_history_under_other_settings_either(project):
    output = project.validate(0, OTHER_TOLERANCE)
    assert "Drift was not judged" in output.value.notes[0]


def test_files_that_were_written_again_with_the_same_bytes_still_count(project):
    project.write_days(range(3))
    assert_stops(project, 3, ONE_DAY)


def test_history_outlasts_an_outage_but_not_a_month_of_data_that_was_never_judged(project):
    assert_stops(project, 60)
    for number in range(10, 40):
        project.write(number, orders(number, rows=1))
    project.write_days([59], price=thousandfold)
    assert "Drift was not judged" in project.validate(59).value.notes[0]


@pytest.mark.parametrize("corrected", ["b.csv", "b-corrected.csv"])
def test_a_day_stops_counting_when_any_of_its_files_is_corrected(tmp_path, corrected):
    project = Project(tmp_path)
    project.write(0, orders(0, rows=5))
    project.write(0, orders(0, price=thousandfold), "b.csv")
    project.write_days([1, 2])
    project.validate(2)
    (tmp_path / f"data/{date(0)}/b.csv").unlink()
    project.write(0, orders(0), corrected)
    assert_stops(project, 3, ONE_DAY)


@pytest.mark.parametrize(("changes", "columns"), [({}, []), ({"price": thousandfold}, ["price"])])
def test_a_day_can_be_judged_by_its_inputs_before_its_labels_have_come(project, changes, columns):
    profile, _ = profiled(orders(3, **changes))
    inputs = {name: each for name, each in profile.columns.items() if name != SETTINGS["label"]}
    anomalies, _ = judge_inputs(project.run.plan, date(3), profile.model_copy(update={"columns": inputs}))
    assert [each.column for each in anomalies] == columns
