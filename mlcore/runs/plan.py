"""The plan: everything that a run depends on, and how two plans differ."""

import datetime as dt
from typing import Any

from mlcore.config import Pipeline
from mlcore.config.pipeline import Origin
from mlcore.records.base import Record
from mlcore.records.data import Partition
from mlcore.runs.usercode import UserCode
from mlcore.storage.fingerprints import fingerprint

_NO_PART_OF_THE_MODEL = {"schedule", "monitor", "predict", "card", "publish", "retention", "beam", "stages", "root"}
# A deployment may move the files, so what they hold is compared instead.
_PATHS = {
    "module_file": True,
    "data": {"path", "eval_path", "test_path", "eval_sets", "reader", "connection"},
    "validation": {"schema_file"},
    "features": {"__all__": {"vocabulary"}},
    "train": {"strategy"},
}


class Plan(Record):
    """Everything that a run depends on. It names no data and no model dated after `date`."""

    run_id: str
    date: dt.date
    created: dt.datetime
    config: Pipeline
    promote: bool
    """Whether the run may go live. If so, `baseline` is the model that was live."""
    skip_gate: bool = False
    partitions: list[Partition]
    missing: list[dt.date] = []
    accepted: list[dt.date] = []
    """Days whose change a person has accepted."""
    baseline: int | None = None
    base_model: int | None = None
    base_reason: str = ""
    """Why a warm start has no base model."""
    analysis: str | None = None
    """The key of the transform output whose analysis the run keeps, if that fits its data."""
    analysis_reason: str = ""
    """Why there is none."""
    search: str | None = None
    """The key of the earlier search whose hyperparameters the run takes."""
    code: dict[str, UserCode] = {}
    """Each module that the settings name."""
    attachments: dict[str, str] = {}
    """The text of each schema and vocabulary file that the settings name, by address."""
    encoders: dict[str, str] = {}
    """For each feature with a pretrained encoder, the digest of its files, which the store holds."""
    fills_model_type: bool = False
    """Whether `model.type` names what the default came to, and the pipeline file gave none."""
    arguments: str = "CONFIG"
    """`config.origin.arguments`, which is no setting and so is not stored with them."""
    revision: str | None = None
    """The git commit of the pipeline file."""
    form: dict[str, Any] | None = None
    """What the trigger form held, so that the run can be repeated. None for a run that Airflow did not plan."""

    def model_post_init(self, _: object) -> None:
        if self.config.origin.file is None:
            self.config.read_from(Origin(arguments=self.arguments))

    @property
    def module(self) -> UserCode | None:
        return self.code[self.config.module_file] if self.config.module_file else None

    @property
    def model_type(self) -> str:
        return self.config.model_type(self.module.names() if self.module else ())

    @property
    def network_type(self) -> str:
        return self.config.network_type(self.module.names() if self.module else ())

    @property
    def refits(self) -> bool:
        return self.config.refits(self.model_type)

    def defines(self, function: str) -> bool:
        """Whether `module_file` has this function."""
        return self.module is not None and function in self.module.names()


def changed_settings(one: Plan, other: Plan) -> list[str]:
    """The top-level keys that differ, of those that bear on the model or its verdict.

    Both plans are compared as this release reads them, so the answer survives an upgrade.
    """
    first, second = _stated(one), _stated(other)
    return sorted(key for key in first if first[key] != second[key])


def same_code(one: Plan, other: Plan) -> bool:
    """Whether the user's modules, schema and vocabulary files hold the same text."""
    return _code_digest(one) == _code_digest(other)


def _stated(plan: Plan) -> dict[str, Any]:
    exclude = dict.fromkeys(_NO_PART_OF_THE_MODEL, True) | _PATHS
    settings = plan.config.model_dump(exclude=exclude)  # type: ignore[arg-type]
    if plan.fills_model_type:
        settings["model"]["type"] = None
    return settings


def _code_digest(plan: Plan) -> str:
    return fingerprint([each.digest() for each in plan.code.values()], list(plan.attachments.values()))
