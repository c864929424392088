from mlcore.config.execution import PLACED_LIKE
from mlcore.config.execution import STAGES as PLACEABLE
from mlcore.pipeline.stages.table import STAGES


def test_the_pipeline_file_can_place_every_stage():
    assert {name if name in PLACEABLE else PLACED_LIKE[name] for name in STAGES} == set(PLACEABLE)
