"""The network and the schedule of one training: the settings, with defaults that suit the amount of data."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mlcore.config import Pipeline
from mlcore.config.model_types import BINNED
from mlcore.learners.selection import Criterion
from mlcore.learners.setup import Setup
from mlcore.records.base import Record
from mlcore.records.model import LABEL, Defaults, Design, Scaling
from mlcore.records.training import Trained, Transformed
from mlcore.runs.usercode import UserCode

if TYPE_CHECKING:
    from mlcore.learners.dataset import Dataset
    from mlcore.learners.network.models.network import Network

_EMBEDDING_SIZES = {"id": 8, "tokens": 64, "tags": 16}
_CELLS_OF_A_LARGE_TABLE = 2_000_000
_MOST_EPOCHS = 200
_FEWEST_CHECKPOINT_STEPS = 50
_MOST_CHECKPOINT_STEPS = 10_000
# A warm start gets these shares of the steps that the cold training before it took, and of the learning rate.
_WARM_STEPS = 0.4
_WARM_RATE = 1 / 3
# Night after night a warm start sees the same rows again, and the categories' embeddings would learn them by heart.
# Decay leaves about 1/e of what the rows do not renew. It is capped, since a short training could not repair as much.
_MOST_WEIGHT_DECAY = 8.0
_REFIT_RATE = 0.5
_ENCODER_RATE = 1e-4
_MOST_NEW_FOR_AN_OLD_ROW = 2


class Schedule(Record):
    batch_size: int
    steps: int
    checkpoint_steps: int
    learning_rate: float
    rows: int
    weight_decay: float = 0.0
    """Of the categories' embeddings alone."""
    encoder_share: float = 0.0
    """Of the learning rate, for the tuned layers of pretrained encoders."""

    def with_steps(self, steps: float) -> "Schedule":
        return self.model_copy(update={"steps": math.ceil(steps)})

    def epoch(self, step: int) -> float:
        return step * self.batch_size / self.rows

    def decay(self, step: int) -> float:
        """The share of the peak learning rate at a step: a cosine that ends at a fiftieth."""
        return 0.02 + 0.98 * (1 + math.cos(math.pi * step / self.steps)) / 2


@dataclass(frozen=True)
class TrainingJob:
    setup: Setup
    design: Design
    schedule: Schedule
    train: "Dataset"
    criterion: Criterion
    code: UserCode | None = None
    """The module whose `build_model` and callbacks apply."""
    initialise: Callable[["Network"], None] | None = None
    """Sets the first weights, for a warm start."""

    @property
    def record(self) -> Trained:
        """As it stands before the first step."""
        shown = self.design.model_dump(
            include={"type", "hidden_units", "dropout", "embedding_sizes", "hyperparameters"}
        )
        settings = shown | self.schedule.model_dump(exclude={"rows"})
        return Trained(metric=self.criterion.metric, settings=settings, design=self.design)


def design_of(
    kind: str,
    config: Pipeline,
    code: UserCode | None,
    train: "Dataset",
    defaults: Defaults,
    hyperparameters: Mapping[str, Any],
) -> Design:
    if code:
        code.confirmed_names()
    data = train.spec.model_copy(update={"tensors": [spec for spec in train.spec.tensors if not spec.for_student]})
    model, label = config.model, data.label
    scaling = {spec.name: Scaling(mean=spec.mean, scale=spec.scale) for spec in data.tensors if spec.scale}
    widths = {}
    for spec in data.tensors:
        if spec.holds_ids:
            own = config.features[spec.features[0]].embedding_size if spec.features else None
            widths[spec.vocabulary] = own or model.embedding_size or _EMBEDDING_SIZES[spec.kind]
    # An encoder replaces the small convolutional network. Word embeddings stay beside it.
    encoded = {name for spec in data.tensors if spec.encoder for name in spec.features}
    tensors = [spec for spec in data.tensors if spec.kind != "pixels" or encoded.isdisjoint(spec.features)]
    return Design(
        type=kind,
        tensors=[spec for spec in tensors if kind == BINNED or not spec.edges],
        label=label,
        hidden_units=defaults.hidden_units if model.hidden_units is None else model.hidden_units,
        dropout=defaults.dropout if model.dropout is None else model.dropout,
        embedding_sizes=widths,
        members=_members(data, train.rows) if kind == BINNED else 1,
        hyperparameters=hyperparameters,
        code=code.digest() if code and kind == "custom" else None,
        forecast=data.rule.windowing,
        examples=train.rows,
        scaling=scaling | ({LABEL: Scaling(mean=label.mean, scale=label.scale)} if label.scale else {}),
    )


def schedule_of(config: Pipeline, rows: int, defaults: Defaults, cold_steps: int | None = None) -> Schedule:
    """`cold_steps` is given for a warm start."""
    train = config.train
    # About a hundred steps an epoch, in a power of two.
    batch_size = train.batch_size or _within(
        2 ** round(math.log2(rows / 100)), defaults.min_batch_size, defaults.max_batch_size
    )
    epoch = math.ceil(rows / batch_size)
    epochs = train.epochs or _within(math.ceil(defaults.steps / epoch), defaults.min_epochs, _MOST_EPOCHS)
    steps = epochs * epoch
    if train.max_steps:
        steps = min(steps, train.max_steps) if train.epochs else train.max_steps
    rate, weight_decay = train.learning_rate or defaults.learning_rate, 0.0
    encoder_share = (train.encoder_learning_rate or _ENCODER_RATE) / rate if config.fine_tunes else 0.0
    interval = epoch if train.epochs else epoch * math.ceil(_FEWEST_CHECKPOINT_STEPS / epoch)
    if cold_steps:
        if train.early_stopping:
            # Where a cold training stops is partly luck, which would hold for every night after it.
            cold_steps = min(cold_steps, (train.patience + 1) * interval)
        steps, rate = min(steps, math.ceil(cold_steps * _WARM_STEPS)), rate * _WARM_RATE
        weight_decay = min(2 / (rate * steps), _MOST_WEIGHT_DECAY)
    return Schedule(
        batch_size=batch_size,
        steps=steps,
        checkpoint_steps=train.checkpoint_steps or min(interval, _MOST_CHECKPOINT_STEPS),
        learning_rate=rate,
        weight_decay=weight_decay,
        encoder_share=encoder_share,
        rows=rows,
    )


def refit_schedule(cold: Schedule, old_rows: int, epochs: float) -> tuple[Schedule, int]:
    """For going on from a model that took `epochs` over `old_rows`; and how often each new row comes in one pass.

    New rows are seen as often as the old ones were, or a new category would stay unlearned. Old rows are mixed in, so
    that they are not forgotten.
    """
    new_rows = max(cold.rows - old_rows, 1)
    repeats = max(1, round(min(epochs, _MOST_NEW_FOR_AN_OLD_ROW * old_rows / new_rows)))
    examples = max(1, epochs / repeats) * (old_rows + repeats * new_rows)
    steps = min(cold.steps, math.ceil(examples / cold.batch_size))
    return cold.model_copy(update={"steps": steps, "learning_rate": cold.learning_rate * _REFIT_RATE}), repeats


def _members(data: Transformed, rows: int) -> int:
    """More members steady a network that has few rows. On a large table they mostly cost time."""
    columns = sum(math.prod(spec.shape) for spec in data.tensors if spec.edges or spec.kind == "id")
    return 4 if rows * max(columns, 16) < _CELLS_OF_A_LARGE_TABLE else 2


def _within(value: int, lowest: int, highest: int) -> int:
    return max(lowest, min(value, highest))
