"""Settings for the decision threshold and the gate."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from mlcore.config.base import Name, Names, Section

Rate = Annotated[float, Field(gt=0, le=1)]


class ThresholdTarget(Section):
    precision: Rate | None = None
    """Take the threshold with the best recall among those that reach this precision."""
    recall: Rate | None = None
    """Take the highest threshold that reaches this recall."""

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if (self.precision is None) == (self.recall is None):
            raise ValueError("give either precision or recall; to demand the other as well, use gate.min")
        return self


class Approval(Section):
    timeout_hours: PositiveFloat = 12
    """How long to wait for an answer. Without one, the model is recorded and not served."""


class Gate(Section):
    metric: Name | None = None
    """The metric on which candidate and baseline are compared. Default: `select.metric`."""
    direction: Literal["min", "max"] | None = None
    """Which way `metric` is better. Needed for a metric of your own that is not `select.metric`."""
    tolerance: NonNegativeFloat | None = None
    """How much worse than the baseline a candidate may be. For `log_loss`, `mae`, `rmse` and your own metrics it is
    a share of the baseline's value. Default: 0.005 for `auc` and `r2`, 0.01 for `pr_auc` and `accuracy`, else 0.02;
    or one standard error of the baseline's value, if that is more."""
    confidence: Annotated[float, Field(gt=0.5, lt=1)] = 0.95
    """How sure the gate has to be that a difference is not chance."""
    recent_versions: PositiveInt = 30
    """The candidate is also compared with the best of this many last live versions. 1 is the baseline alone."""
    only_if_better: bool = False
    """Reject a candidate unless it is better than the baseline with confidence."""
    beat_trivial: bool = True
    """Reject a candidate that does not beat a constant prediction, or for a forecast the seasonal naive one."""
    min: dict[Name, float] = Field(default_factory=dict)
    """Lowest allowed value of each metric on the test split."""
    max: dict[Name, float] = Field(default_factory=dict)
    """Highest allowed value of each metric on the test split."""
    slices: Names = Field(default_factory=list)
    """Columns whose values are each compared by themselves."""
    min_slice_rows: PositiveInt = 200
    """A slice with fewer test rows is reported and not judged."""
    min_slice_positives: PositiveInt = 30
    """Likewise a slice of a binary task with fewer rows of either class."""
    on_reject: Literal["skip", "fail"] = "skip"
    """In Airflow, whether a rejection ends the run quietly or fails it."""
    approval: Approval | None = None
    """In Airflow, ask a person before a model goes live."""
