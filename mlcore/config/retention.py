"""Settings for what `mlcore gc` keeps."""

from typing import Annotated

from pydantic import Field

from mlcore.config.base import Section

Days = Annotated[float, Field(ge=0, le=36_600)]


class Retention(Section):
    days: Days = 30
    """Versions, runs and reports are kept for this many days after they were created."""
    work_days: Days = 3
    """Transformed examples and unselected checkpoints are kept for this many days after their last use."""
    score_days: Days = 90
    """The scores that were given on a day are kept for this many days, plus the time that their labels take."""
    unfinished_days: Annotated[Days, Field(gt=0)] = 7
    """A run without a result counts as in progress for this many days. Keep it above your longest run."""
