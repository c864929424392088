from typing import get_args

from mlcore.config.execution import PLACED_LIKE, STAGE_ORDER, StageName
from mlcore.pipeline.stages.table import STAGES, STEPS


def test_every_stage_of_the_order_is_defined_and_no_other():
    assert STAGES.keys() == set(STAGE_ORDER)


def test_every_step_is_placed_like_a_stage_that_the_pipeline_file_can_place():
    assert {PLACED_LIKE[name] for name in STEPS} <= set(get_args(StageName))
