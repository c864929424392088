"""The compiled parts of training: many optimiser steps in one call, and scoring."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from mlcore.data.columns.declared import TARGET
from mlcore.features.transform.files import WEIGHT
from mlcore.learners.dataset import Arrays
from mlcore.learners.network.distribution import Cluster
from mlcore.learners.network.models.network import Network
from mlcore.learners.network.recipe import Schedule
from mlcore.learners.scoring import beside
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


def _embeds_categories(network: Network, variable: Any) -> bool:
    spec = network.embedded_by(variable)
    return spec is not None and spec.kind == "id"


class Stepper:
    """Keras's `fit` fails under MultiWorkerMirroredStrategy, so this one loop serves every strategy."""

    def __init__(self, network: Network, cluster: Cluster, schedule: Schedule, share: int) -> None:
        self._network, self._cluster, self._batch_size = network, cluster, schedule.batch_size
        with cluster.strategy.scope():
            self.optimizer = Adam(schedule.learning_rate, weight_decay=schedule.weight_decay or None)
            tuned = {id(variable) for each in network.tuned for variable in each.trainable_variables}
            self.optimizer.shares = {
                index: schedule.encoder_share
                for index, each in enumerate(network.model.trainable_variables)
                if id(each) in tuned
            }
            self.optimizer.exclude_from_weight_decay(
                [each for each in network.model.trainable_variables if not _embeds_categories(network, each)]
            )
            self.optimizer.build(network.model.trainable_variables)
            self._loss = tf.Variable(
                0.0, synchronization=tf.VariableSynchronization.ON_READ, aggregation=tf.VariableAggregation.SUM
            )
        self._signature = _signature(network, [None, share])
        if network.design.temperature:
            self._signature[TARGET] = tf.TensorSpec([None, share, *task_of(network.design.label).output_shape])
        # AutoGraph takes a second, and only the user's own model can need it.
        self._run = tf.function(self._steps, input_signature=[self._signature], autograph=network.is_custom)

    def run(self, chunk: Arrays) -> float:
        """Train on arrays of [steps, rows, ...], and return the sum of the steps' losses."""
        self._loss.assign(0.0)
        self._run({name: chunk[name] for name in self._signature})
        return float(self._loss.numpy())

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
        model = self._network.model
        with tf.GradientTape() as tape:
            losses = self._network.head.losses(self._network.raw(batch, training=True), batch[TARGET])
            # The optimiser adds up the replicas' gradients, so each takes its share of the global mean.
            loss = tf.reduce_sum(losses * batch[WEIGHT]) / self._batch_size
            for penalty in model.losses:
                loss += tf.cast(penalty, tf.float32) / context.num_replicas_in_sync
        variables = model.trainable_variables
        gradients = tape.gradient(loss, variables, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        self.optimizer.apply([tf.convert_to_tensor(each) for each in gradients], variables)
        self._loss.assign_add(loss)


class Scorer:
    def __init__(self, network: Network) -> None:
        self._label = network.design.label

        def forward(batch: Mapping[str, tf.Tensor]) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
            raw, label = network.raw(batch, training=False), self._label
            found = {"outputs": network.head.outputs(raw)}
            if label.quantiles:
                found["quantiles"] = named_quantiles(label, network.head.quantiles(raw))
            return found, tf.reduce_sum(network.head.losses(raw, batch[TARGET]) * batch[WEIGHT])

        self._signature = _signature(network, [None])
        self._forward = tf.function(forward, input_signature=[self._signature], autograph=network.is_custom)

    def score(self, batches: Iterable[Arrays], whole: bool = False, **options: Any) -> tuple[Scored, float]:
        """The outputs beside the truth, and the mean loss. The arguments are those of `scored_by`."""
        parts, loss = [], 0.0
        for batch in batches:
            found, batch_loss = self._forward({name: batch[name] for name in self._signature})
            arrays = {name: each.numpy() for name, each in found.items()} | beside(batch)
            scored = Scored(self._label, batch[TARGET], weights=batch[WEIGHT], **arrays, **options)
            parts.append(scored if whole else scored.condensed())
            loss += float(batch_loss)
        joined = Scored.joined(parts)
        return joined, loss / (float(np.sum(joined.row_weights)) or 1)
