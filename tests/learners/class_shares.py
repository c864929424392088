"""A learner in one module: it predicts the classes' shares of its training rows, whatever a row holds."""

import numpy as np
import tensorflow as tf

from mlcore.data.columns.declared import TARGET
from mlcore.learners.base import Learner


class Shares:
    is_custom = False

    def __init__(self, shares):
        self.state = tf.Variable(shares)

    def outputs(self, tensors):
        return tf.tile(self.state[None], [tf.shape(tensors["numbers"])[0], 1])


class SharesLearner(Learner):
    def fit(self, train, valid, init, work):
        counts = sum(np.bincount(batch[TARGET], minlength=2) for batch in train.batches(1000))
        return self.fitted_at_once(train, work, lambda: ({"shares": np.float32(counts / counts.sum())}, 1))

    def restore(self, model):
        return Shares(model.arrays["shares"])
