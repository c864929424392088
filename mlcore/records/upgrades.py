"""Brings the fields of a record that an earlier release stored up to the current format, as the record is read.

Stored files are never rewritten, and no other module knows of older formats. A new field needs no step here if its
default is true of older records too. A field that is renamed, moved or read differently needs one.
"""

import math
import re
from collections.abc import Callable
from typing import Any

FORMAT_VERSION = 3
Fields = dict[str, Any]
Step = Callable[[Fields], Fields]


def _renamed(old: str, new: str) -> Step:
    return lambda fields: {new if name == old else name: value for name, value in fields.items()}


def _unset_threshold(plan: Fields) -> Fields:
    """A plan held 0.5 where the pipeline file gave no threshold."""
    config = plan["config"]
    return plan | {"config": config | {"threshold": None}} if config["threshold"] == 0.5 else plan


def _unset_warm_start(plan: Fields) -> Fields:
    """A plan held false where the pipeline file left the setting out."""
    config, train = plan["config"], plan["config"]["train"]
    return plan | {"config": config | {"train": train | {"warm_start": train.get("warm_start") or None}}}


def _name_the_network(plan: Fields) -> Fields:
    """Format 1 had no `auto`, and in format 2 any setting of the network turned the default into a lone network."""
    config = plan["config"]
    model, train, module = config["model"], config["train"], config.get("module_file")
    sources = plan.get("code", {}).get(module, {}).get("sources", {}).values()
    # An installed module has no sources here, and may have either function.
    may_build = module and (not sources or any(re.search(r"\b(build_model|run_fn)\b", text) for text in sources))
    is_table = any(each["type"] not in ("text", "image") for each in config["features"].values())
    if model.get("type") or may_build or not (is_table or config.get("forecast")):
        return plan
    replicas = [config.get("stages", {}).get(stage, {}).get("replicas") for stage in ("train", "default")]
    was_network = (
        not plan.get("auto_by_default"),
        any(value is not None for name, value in model.items() if name != "student"),
        any(name.startswith("model.") for name in train.get("hyperparameters", {})),
        any(train.get(name) for name in ("warm_start", "base_model", "strategy")),
        max(train.get("workers", 1), next(filter(None, replicas), 1)) > 1,
        config.get("tune") is not None,
        module,
    )
    named = model | {"type": "gru" if config.get("forecast") else "network"}
    return plan | {"config": config | {"model": named}, "fills_model_type": True} if any(was_network) else plan


def _without_refit(export: Fields) -> Fields:
    """An export held its refit, and had that one's identity. A version that serves it names its folder itself."""
    is_refitted = export.get("refit") and not export["refit"].get("fault")
    return export | {"identity": export["aliases"][0], "aliases": []} if is_refitted else export


def _plain_confidence(day: Fields) -> Fields:
    """The slope was stored as its logarithm, and a share as the arcsine of its root."""
    stored = day.get("confidence", {})
    plain = {name: each | {"value": math.sin(each["value"]) ** 2} for name, each in stored.items()}
    if slope := stored.get("slope"):
        plain["slope"] = {"value": math.exp(slope["value"]), "error": slope["error"] * math.exp(slope["value"])}
    return day | {"confidence": plain}


_STEPS: list[tuple[int, str, Step]] = [
    (1, "Manifest", lambda fields: fields | {"value_format": 1}),
    (2, "Transformed", _renamed("exposure", "trained_rows")),
    (2, "Trained", _renamed("exposures", "trained_rows")),
    (2, "Exported", _renamed("exposures", "trained_rows")),
    (2, "Version", _renamed("exposures", "trained_rows")),
    (2, "Plan", _unset_threshold),
    (2, "Plan", _unset_warm_start),
    (2, "Plan", _name_the_network),
    (2, "Exported", _without_refit),
    (2, "MonitoredDay", _plain_confidence),
]
"""The last format that needs each step, and the class of the records that it applies to, wherever they are nested.
Oldest first."""


def upgraded(record: str, fields: Fields, version: int) -> Fields:
    for last_format, name, step in _STEPS:
        if name == record and version <= last_format:
            fields = step(fields)
    return fields
