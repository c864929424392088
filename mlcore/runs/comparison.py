"""How two plans differ. Both are compared as this release reads them, so the answer survives an upgrade."""

from typing import Any

from mlcore.runs.plan import Plan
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


def changed_settings(one: Plan, other: Plan) -> list[str]:
    """The top-level keys that differ, of those that bear on the model or its verdict."""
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
