"""The search space, from the pipeline file and from the user's `tuner_fn(hp)`."""

from collections.abc import Callable, Mapping
from typing import Any

from mlcore.config.tuning import Range
from mlcore.environment import heavy_imports

with heavy_imports():
    import keras_tuner

DEFAULT_SPACE = {"train.learning_rate": Range(min=1e-4, max=3e-2, log=True), "model.dropout": Range(min=0.0, max=0.5)}


class Space:
    def __init__(
        self, dimensions: Mapping[str, Range | list[Any]], declare: Callable[[Any], object] | None = None
    ) -> None:
        self.hyperparameters = keras_tuner.HyperParameters()
        self._choices = {name: each for name, each in dimensions.items() if isinstance(each, list)}
        for name, each in dimensions.items():
            if isinstance(each, list):
                # By position, because KerasTuner takes only scalars of one type, and layer widths are lists.
                self.hyperparameters.Choice(name, list(range(len(each))))
            else:
                whole = all(isinstance(number, int) for number in (each.min, each.max, each.step or 1))
                add = self.hyperparameters.Int if whole else self.hyperparameters.Float
                add(name, each.min, each.max, step=each.step, sampling="log" if each.log else "linear")
        if declare:
            declare(self.hyperparameters)

    def names_to_read(self) -> list[str]:
        """Every name but those that others are conditional on, which have an effect even if nothing reads them."""
        parents = {condition.name for each in self.hyperparameters.space for condition in each.conditions}
        return [each.name for each in self.hyperparameters.space if each.name not in parents]

    def decode(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """A trial's values as training takes them, without Hyperband's own entries."""
        return {
            name: self._choices[name][value] if name in self._choices else value
            for name, value in values.items()
            if not name.startswith("tuner/")
        }
