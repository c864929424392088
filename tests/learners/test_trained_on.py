from mlcore.learners.trained_on import seen_test_rows
from mlcore.pipeline.stages.plan import plan
from mlcore.pipeline.stages.runner import run_stage
from mlcore.records.data import TrainedRows
from tests.data.events.shop import day, made_up, pipeline, write_days


def test_rows_whose_outcome_overlaps_one_that_a_model_has_learned_are_no_test_of_it(tmp_path):
    write_days(tmp_path / "orders", made_up(20, days=16))
    run_stage(run := plan(pipeline(tmp_path), day(15)), "validate")
    # The test day is 13, and the outcome of a row of day 11 stays open through it.
    clear, overlapped = (seen_test_rows(run, None, [TrainedRows(days=[(day(0), day(last))])]) for last in (10, 11))
    assert clear[0] == 0 < overlapped[0] == overlapped[1]
