"""A task that mlcore does not have: the label is a share from 0 to 1, and is learned by cross-entropy."""

from mlcore.errors import DataError
from mlcore.libraries import np, pa, tf
from mlcore.tasks.base import ServedColumn
from mlcore.tasks.regression import Regression
from mlcore.tasks.scored import Metric


def brier_terms(scored):
    return [(scored.outputs - scored.targets) ** 2, np.ones(len(scored))]


class Share(Regression):
    metrics = {"brier": Metric("min", brier_terms)}
    loss_metric = "brier"
    estimates_values = False
    main_metric = "brier"

    @classmethod
    def tally(cls, config, column, weights):
        if np.abs(column.combine_chunks().flatten().to_numpy() - 0.5).max() > 0.5:
            raise DataError("A share lies between 0 and 1.")
        return super().tally(config, column, weights)

    def losses(self, raw, targets):
        return tf.nn.sigmoid_cross_entropy_with_logits(targets, tf.reshape(raw, [-1]))

    def outputs(self, raw):
        return tf.sigmoid(tf.reshape(raw, [-1]))

    def tree_objective(self, booster):
        return {"objective": "cross_entropy"}

    def tree_targets(self, targets):
        return targets[:, None]

    def named_outputs(self, outputs, threshold):
        return {"prediction": outputs, "percent": 100 * outputs}

    @property
    def served_columns(self):
        return {name: ServedColumn(pa.float32(), name) for name in ("prediction", "percent")}
