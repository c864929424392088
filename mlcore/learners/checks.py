"""Refuses what mlcore's own training would ignore: settings, a module or hyperparameters that nothing reads."""

from collections.abc import Iterable
from difflib import SequenceMatcher, get_close_matches

from mlcore.config.training import Model, Train
from mlcore.data.ingest.holidays import check_place
from mlcore.errors import ConfigError
from mlcore.learners.setup import Setup
from mlcore.runs.usercode import FUNCTIONS

_RUN_FN_SETTINGS = {
    "model": ("signature", "output", "classes", "logits", "keras"),
    "train": ("train_steps", "eval_steps", "train_splits", "eval_splits", "examples", "custom_config"),
}
_SETTINGS = {
    name: f"{section}.{name}"
    for section, kind in (("model", Model), ("train", Train))
    for name in kind.model_fields
    if name not in (*_RUN_FN_SETTINGS[section], "hyperparameters", "loss")
}
_BUILT_IN_ONLY = ("model.hidden_units", "model.dropout")


def check_settings(setup: Setup) -> None:
    for section, names in _RUN_FN_SETTINGS.items():
        for name in names:
            if getattr(getattr(setup.config, section), name) is not None:
                raise ConfigError(f"{section}.{name} applies only to a module_file with a run_fn. Remove it.")
    if setup.config.forecast and setup.config.forecast.holidays:
        check_place(setup.config.forecast.holidays)
    _check_module_is_used(setup)
    for where, given in setup.hyperparameter_names.items():
        check_hyperparameters(setup, where, given)


def check_hyperparameters(setup: Setup, where: str, names: Iterable[str]) -> None:
    for name in names:
        if why := _why_unread(setup, name):
            raise ConfigError(f"{where}: nothing reads {name!r}. {why}")


def _why_unread(setup: Setup, name: str) -> str:
    users = setup.module if setup.config.network_type(setup.defined) == "custom" else None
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


def _check_module_is_used(setup: Setup) -> None:
    config, names = setup.config, setup.defined
    named = [function.rpartition(":")[0] for function in (config.data.reader, config.train.strategy) if function]
    if setup.module is None or names.intersection(FUNCTIONS) or config.module_file in named:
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
