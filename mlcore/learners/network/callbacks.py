"""Drives the Keras callbacks that `module_file` returns from `callbacks()` and `eval_callbacks()`.

A Keras epoch is the stretch between two checkpoints, and a batch is one compiled call of many steps.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from mlcore.libraries import keras
from mlcore.runs.usercode import UserCode, blame


class UserCallbacks:
    def __init__(self, code: UserCode | None, model: keras.Model, optimizer: keras.Optimizer) -> None:
        self._model = model
        self._source = code.reference if code else ""
        self._training, self._evaluation = (
            keras.callbacks.CallbackList(code.function(name)() if code and name in code.names() else [], model=model)
            for name in ("callbacks", "eval_callbacks")
        )
        model.stop_training = False
        # Past Keras's tracking, which would count the optimiser's variables among the model's.
        object.__setattr__(model, "optimizer", optimizer)

    def begin(self, epoch: int) -> None:
        self._call(self._training.on_train_begin)
        self._call(self._training.on_epoch_begin, epoch)

    def after_steps(self, step: int, loss: float) -> None:
        self._call(self._training.on_train_batch_end, step, {"loss": loss})

    @contextmanager
    def evaluating(self) -> Iterator[dict[str, float | None]]:
        """Yields the dict for the block to put the eval scores in."""
        scores: dict[str, float | None] = {}
        self._call(self._evaluation.on_test_begin)
        yield scores
        self._call(self._evaluation.on_test_end, {name: each for name, each in scores.items() if each is not None})

    def after_checkpoint(self, epoch: int, loss: float, scores: Mapping[str, float | None]) -> bool:
        """Whether a callback has asked to stop."""
        logs = {"loss": loss, **{f"val_{name}": each for name, each in scores.items() if each is not None}}
        self._call(self._training.on_epoch_end, epoch, logs)
        if not self._model.stop_training:
            self._call(self._training.on_epoch_begin, epoch + 1)
        return bool(self._model.stop_training)

    def end(self) -> None:
        self._call(self._training.on_train_end)

    def _call(self, hook: Any, *arguments: Any) -> None:
        with blame(f"A callback in {self._source}"):
            hook(*arguments)
