"""Works out how to call the model that a `run_fn` saved, and what its output means."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.data.columns.declared import columns_of
from mlcore.errors import ConfigError, DataError
from mlcore.libraries import tf
from mlcore.records.model import InputSpec, ModelSpec, UserCall, ValueType
from mlcore.records.training import Transformed
from mlcore.serving.predictor import Predictor
from mlcore.tasks import task_of

_SAMPLE_ROWS = 2048
_ROUNDING = 1e-2


def inspect_model(
    config: Pipeline, data: Transformed, types: Mapping[str, ValueType], loaded: Any, examples: pa.Table
) -> Predictor:
    """`types` are those of the module's schema. Some `examples` are tried, so that a misfit is found here."""
    name = _chosen("signature", config.model.signature, loaded.signatures, "serving_default")
    signature, sample = loaded.signatures[name], examples.slice(0, _SAMPLE_ROWS)
    output = _chosen("output", config.model.output, signature.structured_outputs)
    if signature.structured_outputs[output].dtype == tf.string:
        raise ConfigError(f"model.output: {output} holds text. Name an output with numbers, such as probabilities.")
    inputs, call = _inputs(config, name, signature.structured_input_signature[1], types, sample)
    spec = ModelSpec(
        family="tfx",
        inputs=inputs,
        label=data.label,
        signature=name,
        output=output,
        call=call,
        windowing=data.rule.windowing,
    )
    try:
        returned = Predictor(spec, loaded).returned(sample)
    except DataError as error:
        raise ConfigError(
            f"{error} It was given {_listed(each.name for each in inputs)}. Add what else it needs to `features`, "
            "and remove the label and the columns that only the label needs from what it parses."
        ) from None
    if data.label.classes:
        logits = not _are_probabilities(returned) if config.model.logits is None else config.model.logits
        call = call.model_copy(update={"logits": logits, "columns": _class_columns(config, data, returned.shape[1])})
    elif returned.shape[1] != math.prod(data.label.shape):
        raise ConfigError(
            f"model.output: {output} has {returned.shape[1]} values for each example, and the label needs "
            f"{math.prod(data.label.shape)}. Name another output, or match `label` and `forecast.horizon` to the model."
        )
    return Predictor(spec.model_copy(update={"call": call}), loaded)


def _chosen(setting: str, given: str | None, choices: Collection[str], usual: str | None = None) -> str:
    if not choices:
        raise ConfigError(f"The model that run_fn saved has no {setting}. Pass `signatures` when saving it.")
    name = given or (next(iter(choices)) if len(choices) == 1 else usual)
    if name is None or name not in choices:
        problem = f"the saved model has no {given!r}" if given else "the saved model has several"
        raise ConfigError(f"model.{setting}: {problem}. Set it to one of: {_listed(sorted(choices))}.")
    return name


def _inputs(
    config: Pipeline,
    signature: str,
    arguments: Mapping[str, Any],
    types: Mapping[str, ValueType],
    sample: pa.Table,
) -> tuple[list[InputSpec], UserCall]:
    offered = _offered(config, sample)
    # TensorFlow rewrites a name that is unfit for a keyword.
    by_name = {_plain(each.name): each for each in offered} | {each.name: each for each in offered}
    matched = {name: by_name.get(name) or by_name.get(_plain(name)) for name in arguments}
    if arguments and all(matched.values()):
        named = [each.model_copy(update={"argument": name}) for name, each in matched.items() if each]
        return named, UserCall(takes="tensors")
    if len(arguments) != 1:
        raise ConfigError(
            f"The signature {signature} takes {_listed(name for name, each in matched.items() if not each)}, and the "
            f"pipeline has {_listed(each.name for each in offered)}. Name another with model.signature, or match "
            "`features` to it."
        )
    inputs = [each for each in offered if each.name in config.features or each.name in config.label]
    ((argument, tensor),) = arguments.items()
    if tensor.dtype == tf.string:
        return inputs, UserCall(takes="examples", types={each.name: types[each.name] for each in inputs})
    shapes = {tuple(each.shape) for each in inputs}
    if any(each.type != "number" for each in inputs) or (config.forecast and len(shapes) > 1):
        raise ConfigError(
            f"The signature {signature} takes one tensor, {argument}, which cannot hold "
            f"{_listed(each.name for each in inputs)} together. Give it one input for each, named after the column."
        )
    return inputs, UserCall(takes="stacked")


def _offered(config: Pipeline, sample: pa.Table) -> list[InputSpec]:
    """What a model may read. Only a forecast sees its label, and then only the past of it."""
    past = [*config.label, config.data.time_column] if config.forecast else []
    kinds = {column.name: column.type for column in columns_of(config)}
    specs = []
    for name in dict.fromkeys([*config.features, *past]):
        if name and name in sample.column_names:
            stored = sample[name].type
            shape = [stored.list_size] if pa.types.is_fixed_size_list(stored) else []
            specs.append(InputSpec(name=name, type=kinds[name], shape=shape))
    return specs


def _are_probabilities(values: np.ndarray) -> bool:
    values = values[np.isfinite(values).all(axis=1)]
    in_range = ((values >= 0) & (values <= 1)).all()
    return bool(in_range and (values.shape[1] == 1 or np.allclose(values.sum(axis=1), 1, atol=_ROUNDING)))


def _class_columns(config: Pipeline, data: Transformed, width: int) -> list[int]:
    """For each of the label's classes, the output's column. A single column is the second of two."""
    classes, width = data.label.classes, max(width, 2)
    one_logit = task_of(data.label).units == 1
    candidates: list[Mapping[str, int]] = [
        data.class_ids,
        {name: int(name) for name in classes if re.fullmatch(r"[0-9]+", name)},
        {name: index for index, name in enumerate(classes)} if one_logit and width == 2 else {},
    ]
    if config.model.classes:
        candidates = [{name: index for index, name in enumerate(config.model.classes)}]
    for column_of in candidates:
        columns = [column_of.get(name, -1) for name in classes]
        if len(set(columns)) == len(classes) and min(columns) >= 0 and max(columns) < width:
            return columns
    raise ConfigError(
        f"model.classes: it is not known which of the output's {width} columns stands for each of "
        f"{_listed(classes)}. List all the classes there, in the order of the columns."
    )


def _plain(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII).lower()


def _listed(names: Iterable[str]) -> str:
    shown = list(names)
    return ", ".join(shown[:20]) + (", ..." if len(shown) > 20 else "")
