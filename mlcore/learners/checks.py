"""Refuses what mlcore's own training would ignore: settings, a module or hyperparameters that nothing reads."""

from collections.abc import Iterable
from difflib import SequenceMatcher, get_close_matches

from mlcore.config.training import Model, Train
from mlcore.data.ingest.holidays import check_place
from mlcore.errors import ConfigError
from mlcore.runs.plan import Plan
from mlcore.runs.usercode import FUNCTIONS

_RUN_FN_SETTINGS = {
    "model": ("signature", "output", "classes", "logits", "keras"),
    "train": ("train_steps", "eval_steps", "train_splits", "eval_splits", "examples", "custom_config"),
}
_SETTINGS = {
    name: f"{section}.{name}"
    for section, kind in (("model", Model), ("train", Train))
    for name in kind.model_fields
    if name not in (*_RUN_FN_SETTINGS[section], "hyperparameters")
}
_BUILT_IN_ONLY = ("model.hidden_units", "model.dropout")


def check_plan(plan: Plan) -> None:
    for section, names in _RUN_FN_SETTINGS.items():
        for name in names:
            if getattr(getattr(plan.config, section), name) is not None:
                raise ConfigError(f"{section}.{name} applies only to a module_file with a run_fn. Remove it.")
    if plan.config.forecast and plan.config.forecast.holidays:
        check_place(plan.config.forecast.holidays)
    _check_module_is_used(plan)
    for where, given in plan.hyperparameter_names.items():
        check_hyperparameters(plan, where, given)


def check_hyperparameters(plan: Plan, where: str, names: Iterable[str]) -> None:
    for name in names:
        if why := _why_unread(plan, name):
            raise ConfigError(f"{where}: nothing reads {name!r}. {why}")


def _why_unread(plan: Plan, name: str) -> str:
    users = plan.module if plan.network_type == "custom" else None
    if users and name in _BUILT_IN_ONLY:
        return "It shapes only mlcore's own networks. Give build_model a name without a dot."
    if name in _SETTINGS.values():
        return ""
    # build_model may compute the names that it asks for, so only one that looks meant for a setting is doubted.
    if users and "." not in name and (name not in _SETTINGS or users.mentions(name)):
        return ""
    nearest = get_close_matches(name.rpartition(".")[2], _SETTINGS, 1)
    hint = f"Did you mean {_SETTINGS[nearest[0]]}? " if nearest else ""
    return (
        f"{hint}A name is a `model.` or `train.` setting of mlcore's own training, or one that your build_model reads."
    )


def _check_module_is_used(plan: Plan) -> None:
    config, names = plan.config, plan.module.names() if plan.module else set()
    named = [function.rpartition(":")[0] for function in (config.data.reader, config.train.strategy) if function]
    if plan.module is None or names.intersection(FUNCTIONS) or config.module_file in named:
        return
    likeness, found, meant = max(
        ((SequenceMatcher(None, name, known).ratio(), name, known) for name in names for known in FUNCTIONS),
        default=(0, "", ""),
    )
    hint = f"It has {found}: did you mean {meant}? " if likeness >= 0.6 else ""
    raise ConfigError(
        f"module_file: {config.module_file} has no function that mlcore calls. {hint}"
        f"Define, or import by name, one of: {', '.join(FUNCTIONS)}."
    )
