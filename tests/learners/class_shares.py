"""A learner in one module: it predicts the classes' shares of the training split, whatever the row holds."""

import numpy as np
import tensorflow as tf

from mlcore.learners.base import Learner
from mlcore.learners.network.checkpoints import Checkpoints
from mlcore.records.training import Trained, Transformed


class Shares:
    is_custom = False

    def __init__(self, shares):
        self.state = tf.Variable(shares)

    def outputs(self, tensors):
        return tf.tile(self.state[None], [tf.shape(tensors["numbers"])[0], 1])


class SharesLearner(Learner):
    def planned(self, training):
        data = training.run.output("transform", Transformed).value
        return Trained(checkpoints=[], metric="latest", settings={"type": "shares"}, trained_rows=[data.trained_rows])

    def fit(self, training, folders):
        shares = np.float32(training.run.output("transform", Transformed).value.label.shares)
        checkpoint = Checkpoints(folders.checkpoints).commit({"shares": shares}, 1, epoch=1, loss=0, scores={})
        return self.planned(training).model_copy(update={"checkpoints": [checkpoint]})

    def restore(self, run, trained, checkpoint):
        return Shares(Checkpoints(run.workspace.checkpoints(trained.key)).load(checkpoint)["shares"])
