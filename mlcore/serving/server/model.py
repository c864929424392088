"""One loaded version, which scores the requests that are waiting for it in one call."""

import asyncio
import math
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import Any

import numpy as np
import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.config.events import DATE
from mlcore.data.columns.cells import mask
from mlcore.data.columns.declared import Column, name_in_file, prefix_of_version
from mlcore.data.columns.timestamp.clock import instants_of
from mlcore.data.columns.values import Converted
from mlcore.errors import DataError
from mlcore.records.model import LabelSpec
from mlcore.serving.model_choice import ChosenModel
from mlcore.serving.predictor import cause_of, tf
from mlcore.serving.server import Options
from mlcore.serving.server.history import NightlyHistory
from mlcore.serving.server.rows import UNNAMED, Rows, checked, decoded, parsed, row_count


@dataclass(frozen=True)
class Answer:
    version: int
    label: LabelSpec
    outputs: dict[str, np.ndarray]
    moments: np.ndarray
    """Of each row, in microseconds: its own time, or else that of the request."""
    seconds: float
    """What the batch that it was in took."""


@dataclass(frozen=True)
class _Request:
    cells: Rows
    count: int
    future: "asyncio.Future[Answer | Exception]"


class ServedModel:
    def __init__(self, config: Pipeline, chosen: ChosenModel, options: Options) -> None:
        """Loads the model and warms it up."""
        assert chosen.version
        self.version, self.spec, self.predictor = chosen.version, chosen.spec, chosen.predictor
        self.signatures = _signature_defs(chosen)
        self.histories = NightlyHistory.all_of(chosen.settings, options.max_history_days) if chosen.settings else []
        self._config, self._max_rows = config, options.max_rows
        self.inputs = {each.name: Column(name=each.name, type=each.type, shape=each.shape) for each in self.spec.inputs}
        self.fillable = {name: by for each in self.histories for name, by in each.keys.items()}
        """The history columns, each with the keys from which it is filled in."""
        keys = {key: Column(name=key, type="category") for by in self.fillable.values() for key in by}
        self._columns = keys | self.inputs
        # Under a name of its own, since it may be an input too.
        times = [] if self.spec.windowing else filter(None, [config.data.time_column, DATE])
        self._times = [
            Column(name=prefix_of_version(0) + name, type="timestamp")
            for name in times
            if name not in self._columns or self._columns[name].type == "timestamp"
        ]
        self._waiting: deque[_Request] = deque()
        self._scoring: asyncio.Task[None] | None = None
        blank = self._table(self._cells({name: [None] for name in self.inputs}), 1)[0]
        self.outputs = self.predictor.predict(blank[:0] if self.spec.call else blank)
        """An example of each."""
        with suppress(DataError):  # A `run_fn`'s model may refuse blanks.
            self.predictor.predict(blank)

    async def score(self, rows: Rows) -> Answer:
        """No request waits for others to come: a batch is whatever arrived while the last one was scored."""
        request = _Request(self._cells(rows), row_count(rows), asyncio.get_running_loop().create_future())
        self._waiting.append(request)
        self._scoring = self._scoring or asyncio.create_task(self._score_waiting())
        if isinstance(result := await request.future, Exception):
            raise result
        return result

    def call(self, signature: str, rows: Rows) -> dict[str, np.ndarray]:
        """A signature's own outputs for its own arguments, as TF Serving gives them."""
        if signature not in self.predictor.signatures:
            raise DataError(f"There is no signature {signature!r:.80}. The model has {', '.join(self.signatures)}.")
        function, arguments = self.predictor.signatures[signature], {}
        wanted = function.structured_input_signature[1]
        for name, spec in wanted.items():
            if (given := rows.get(name, rows.get(UNNAMED) if len(wanted) == 1 else None)) is None:
                raise DataError(f"The request lacks the input {name!r} of the signature {signature!r}.")
            try:
                arguments[name] = tf.ensure_shape(tf.constant(decoded(given), spec.dtype), spec.shape)
            except (TypeError, ValueError, tf.errors.InvalidArgumentError):
                raise DataError(f"The input {name!r} has to be {spec.dtype.name} of the shape {spec.shape}.") from None
        try:
            return {name: tensor.numpy() for name, tensor in function(**arguments).items()}
        except tf.errors.InvalidArgumentError as error:
            raise DataError(f"The signature {signature!r} refused {', '.join(wanted)}: {cause_of(error)}") from None

    def _cells(self, rows: Rows) -> Rows:
        if UNNAMED in rows and len(self.inputs) == 1:
            rows = dict.fromkeys(self.inputs, rows[UNNAMED])
        needed = dict.fromkeys(
            each for name in self.inputs for each in ([name] if name in rows else self.fillable.get(name, [name]))
        )
        if absent := [name for name in needed if name not in rows]:
            raise DataError(f"The request lacks {', '.join(map(repr, absent))}. Send null where there is no value.")
        cells = {name: checked(self._columns[name], rows[name]) for name in needed}
        if column := next((each for each in self._times if name_in_file(each.name) in rows), None):
            cells[column.name] = checked(column, rows[name_in_file(column.name)])
        return cells

    async def _score_waiting(self) -> None:
        while self._waiting:
            batch = [first := self._waiting.popleft()]
            rows = first.count
            while self._waiting and self._waiting[0].cells.keys() == first.cells.keys() and rows < self._max_rows:
                batch.append(self._waiting.popleft())
                rows += batch[-1].count
            for request, result in zip(batch, await asyncio.to_thread(self._results, batch), strict=True):
                with suppress(asyncio.InvalidStateError):  # It was cancelled.
                    request.future.set_result(result)
        self._scoring = None

    def _results(self, batch: list[_Request]) -> list[Answer | Exception]:
        """A batch that fails is halved, until the error is with the request that caused it."""
        started, stops = time.perf_counter(), list(accumulate(each.count for each in batch))
        try:
            cells = {name: list(chain.from_iterable(each.cells[name] for each in batch)) for name in batch[0].cells}
            table, moments = self._table(cells, stops[-1])
            outputs = self.predictor.predict(table)
        except Exception as error:
            if half := len(batch) // 2:
                return self._results(batch[:half]) + self._results(batch[half:])
            is_refused = isinstance(error, tf.errors.InvalidArgumentError)
            return [DataError(f"The model refused the rows: {cause_of(error)}") if is_refused else error]
        seconds, label = time.perf_counter() - started, self.spec.label
        return [
            Answer(self.version, label, {name: each[rows] for name, each in outputs.items()}, moments[rows], seconds)
            for rows in map(slice, [0, *stops], stops)
        ]

    def _table(self, cells: Rows, count: int) -> tuple[pa.Table, np.ndarray]:
        """The model's inputs, and each row's moment."""
        csv, columns = self._config.data.csv, {}
        for name, column in self._columns.items():
            if name in cells:
                values, size = parsed(column, cells[name], csv).values, math.prod(column.shape or [])
                columns[name] = pa.FixedSizeListArray.from_arrays(values, size) if column.shape else values
        table, moments = pa.table(columns), np.full(count, time.time_ns() // 1000)
        for column in (each for each in self._times if each.name in cells):
            moments = self._moments(parsed(column, cells[column.name], csv), moments)
        for history in self.histories:
            if wanted := [name for name in history.columns if name in self.inputs and name not in cells]:
                table = history.filled(table, wanted, moments)
        return table, moments

    def _moments(self, times: Converted, now: np.ndarray) -> np.ndarray:
        """A time without a zone is what the pipeline's clock showed."""
        written = times.values.cast(pa.int64()).fill_null(0).to_numpy()
        zoned = times.zoned if isinstance(times.zoned, bool) else mask(times.zoned)
        moments = np.where(zoned, written, instants_of(written, self._config.schedule.timezone))
        return np.where(mask(times.values.is_valid()), moments, now)


def _signature_defs(chosen: ChosenModel) -> dict[str, Any]:
    from google.protobuf.json_format import MessageToDict
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    defined = SavedModel.FromString((chosen.location / "saved_model.pb").read_bytes()).meta_graphs[0].signature_def
    return {
        name: MessageToDict(defined[name], preserving_proto_field_name=True) for name in chosen.predictor.signatures
    }
