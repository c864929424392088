"""The compiled parts of training: many optimiser steps in one call, and scoring."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from mlcore.data.columns.declared import TARGET
from mlcore.features.transform.files import WEIGHT
from mlcore.learners.dataset import Arrays
from mlcore.learners.network import weights
from mlcore.learners.network.distribution import Cluster
from mlcore.learners.network.models.network import Network
from mlcore.learners.network.recipe import TrainingJob
from mlcore.learners.scoring import scored_batch
from mlcore.libraries import keras, tf
from mlcore.tasks import task_of
from mlcore.tasks.quantiles import named_quantiles
from mlcore.tasks.scored import Scored


class Adam(keras.optimizers.Adam):
    """Updates a variable in one operation. Keras takes twenty, which are slow to trace and pass over a table each."""

    shares: Mapping[int, float] = {}
    """For some variables, by their position: the share of the learning rate that they get."""

    def update_step(self, gradient: tf.Tensor, variable: Any, learning_rate: Any) -> None:
        index, dtype = self._get_variable_index(variable), variable.dtype
        step = tf.cast(self.iterations.value + 1, dtype)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[index].value.handle,
            v=self._velocities[index].value.handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=tf.cast(learning_rate, dtype) * self.shares.get(index, 1.0),
            beta1=tf.constant(self.beta_1, dtype),
            beta2=tf.constant(self.beta_2, dtype),
            epsilon=tf.constant(self.epsilon, dtype),
            grad=gradient,
        )


def _signature(network: Network, leading: list[int | None]) -> dict[str, tf.TensorSpec]:
    label = network.design.label
    specs = {
        spec.name: tf.TensorSpec([*leading, *spec.shape], tf.int32 if spec.holds_ids else tf.float32)
        for spec in network.design.tensors
    }
    target = tf.TensorSpec([*leading, *label.shape], tf.int32 if task_of(label).classifies else tf.float32)
    return specs | {TARGET: target, WEIGHT: tf.TensorSpec(leading, tf.float32)}


class Stepper:
    """A network with its optimiser. Keras's `fit` fails under MultiWorkerMirroredStrategy, so this loop serves all."""

    def __init__(self, job: TrainingJob, cluster: Cluster, share: int) -> None:
        """`share` is this worker's rows of a batch."""
        settings, self._cluster, self._batch_size = job.setup.tuned.train, cluster, job.schedule.batch_size
        keras.utils.set_random_seed(settings.seed)
        with cluster.strategy.scope():
            self.network = network = Network(job.design, job.code, settings.mixed_precision, job.setup.home)
            self.optimizer, trainable = Adam(job.schedule.learning_rate), network.model.trainable_variables
            tuned = {id(variable) for each in network.tuned for variable in each.trainable_variables}
            self.optimizer.shares = {
                index: job.schedule.encoder_share for index, each in enumerate(trainable) if id(each) in tuned
            }
            self.optimizer.build(trainable)
            self._loss = tf.Variable(
                0.0, synchronization=tf.VariableSynchronization.ON_READ, aggregation=tf.VariableAggregation.SUM
            )
        self._batch, self._chunk = _signature(network, [None]), _signature(network, [None, share])
        if job.design.temperature:
            self._chunk[TARGET] = tf.TensorSpec([None, share, *task_of(job.design.label).output_shape])
        # AutoGraph takes a second, and only the user's own model can need it.
        self._run = tf.function(self._steps, input_signature=[self._chunk], autograph=network.is_custom)
        self._score = tf.function(self._forward, input_signature=[self._batch], autograph=network.is_custom)

    def run(self, chunk: Arrays) -> float:
        """Train on arrays of [steps, rows, ...], and return the sum of the steps' losses."""
        self._loss.assign(0.0)
        self._run({name: chunk[name] for name in self._chunk})
        return float(self._loss.numpy())

    def decay_embeddings(self, factor: float) -> None:
        """Of the categories alone."""
        for variable in self.network.model.trainable_variables if factor < 1 else ():
            if (spec := self.network.embedded_by(variable)) and spec.kind == "id":
                variable.assign(variable.numpy() * factor)

    def score(self, batches: Iterable[Arrays], whole: bool = False, **options: Any) -> tuple[Scored, float]:
        """The outputs beside the truth, and the mean loss. The arguments are those of `scored_by`."""
        parts, loss = [], 0.0
        for batch in batches:
            found, batch_loss = self._score({name: batch[name] for name in self._batch})
            parts.append(scored_batch(self.network.design.label, batch, found, whole, options))
            loss += float(batch_loss)
        joined = Scored.joined(parts)
        return joined, loss / (float(np.sum(joined.row_weights)) or 1)

    def _forward(self, batch: Mapping[str, tf.Tensor]) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        raw, head, label = self.network.raw(batch, training=False), self.network.head, self.network.design.label
        found = {"outputs": head.outputs(raw)}
        if label.quantiles:
            found["quantiles"] = named_quantiles(label, head.quantiles(raw))
        return found, tf.reduce_sum(head.losses(raw, batch[TARGET]) * batch[WEIGHT])

    def _steps(self, chunk: Mapping[str, tf.Tensor]) -> None:
        def step(index: tf.Tensor) -> tuple[tf.Tensor]:
            self._cluster.strategy.run(self._step, ({name: tf.gather(each, index) for name, each in chunk.items()},))
            return (index + 1,)

        count = tf.shape(chunk[WEIGHT])[0]
        tf.while_loop(lambda index: index < count, step, (tf.constant(0),), parallel_iterations=1)

    def _step(self, batch: Mapping[str, tf.Tensor]) -> None:
        context, devices = tf.distribute.get_replica_context(), self._cluster.devices
        if devices > 1:
            device = context.replica_id_in_sync_group % devices
            batch = {name: tf.reshape(each, [devices, -1, *each.shape[1:]])[device] for name, each in batch.items()}
        model = self.network.model
        with tf.GradientTape() as tape:
            losses = self.network.head.losses(self.network.raw(batch, training=True), batch[TARGET])
            # The optimiser adds up the replicas' gradients, so each takes its share of the global mean.
            loss = tf.reduce_sum(losses * batch[WEIGHT]) / self._batch_size
            for penalty in model.losses:
                loss += tf.cast(penalty, tf.float32) / context.num_replicas_in_sync
        variables = model.trainable_variables
        gradients = tape.gradient(loss, variables, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        self.optimizer.apply([tf.convert_to_tensor(each) for each in gradients], variables)
        self._loss.assign_add(loss)


_spare: dict[object, tuple[Stepper, Arrays]] = {}
"""The last stepper with its first state, while no training uses it."""


@contextmanager
def stepper_for(job: TrainingJob, cluster: Cluster, share: int) -> Iterator[Stepper]:
    """Tracing a step takes longer than a small training. So a refit, or a search's next trial, takes the last one's."""
    settings, design = job.setup.tuned.train, job.design
    # The user's code may keep a state of its own, and an encoder is too large to hold on to.
    if job.code or any(spec.encoder for spec in design.tensors) or cluster.strategy is not tf.distribute.get_strategy():
        yield Stepper(job, cluster, share)
        return
    key = design.model_dump_json(), settings.seed, settings.mixed_precision, job.schedule.batch_size
    stepper, first = _spare.pop(key) if key in _spare else (Stepper(job, cluster, share), {})
    variables = [*stepper.network.model.variables, *stepper.optimizer.variables]
    first = first or weights.saved("first", variables)
    weights.restore("first", variables, first)
    stepper.optimizer.learning_rate = job.schedule.learning_rate
    yield stepper
    _spare.clear()
    _spare[key] = stepper, first
