import pytest

from mlcore.learners.network.recipe import Schedule
from mlcore.learners.network.warm_start import replayed
from mlcore.records.training import ExampleFile

WARM = Schedule(batch_size=500, steps=5000, checkpoint_steps=5000, learning_rate=1e-3, rows=1)


def days(count, rows, name="old"):
    return [ExampleFile(name=f"{name}-{index}", rows=rows) for index in range(count)]


@pytest.mark.parametrize("window", [30, 300])
def test_steps_and_rows_read_follow_the_new_rows_and_not_the_window(window):
    new = days(1, 50_000, "new")
    schedule, files = replayed(WARM, days(window, 50_000), new, [0])
    assert schedule.steps == 1000
    assert (len(files), len(set(map(id, files))), files.count(new[0])) == (10, 9, 2)


def test_each_night_replays_other_days():
    first, second = (replayed(WARM, days(30, 50_000), days(1, 50_000, "new"), [0, night])[1] for night in (1, 2))
    assert first != second


def test_few_new_rows_are_not_learned_by_heart():
    new = days(1, 100, "new")
    schedule, files = replayed(WARM, days(300, 100_000), new, [0])
    passes = schedule.steps * schedule.batch_size / sum(file.rows for file in files)
    assert files.count(new[0]) * passes == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize("new", [[], days(6, 50_000, "new")])
def test_no_new_rows_or_very_many_leave_the_schedule_alone(new):
    assert replayed(WARM, days(30, 50_000), new, [0]) is None
