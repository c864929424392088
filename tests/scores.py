"""Made-up model outputs of a known quality."""

import numpy as np
from scipy.special import expit, ndtri, softmax

from mlcore.evaluation.evidence import EarlierScores, Evidence
from mlcore.records.model import LabelSpec
from mlcore.tasks.scored import Scored

BINARY = LabelSpec(task="binary", names=["late"], classes=["0", "1"], shares=[0.75, 0.25])
MULTICLASS = LabelSpec(task="multiclass", names=["kind"], classes=["a", "b", "c"], shares=[0.4, 0.3, 0.3])
REGRESSION = LabelSpec(task="regression", names=["cost"], mean=[0.0], scale=[1.0])
FORECAST = LabelSpec(task="forecast", names=["temp"], shape=[4, 1], mean=[0.0], scale=[1.0])


def binary(targets, probabilities, **fields):
    positive = np.asarray(probabilities, np.float32)
    return Scored(BINARY, np.asarray(targets), np.stack([1 - positive, positive], axis=1), **fields)


def with_auc(targets, auc, noise, **fields):
    """Scores whose AUC is `auc` in expectation, if `noise` is standard normal."""
    return binary(targets, expit(noise + np.sqrt(2) * ndtri(auc) * (targets - 0.5)), **fields)


def binary_pair(candidate_auc, baseline_auc, rows=4000, seed=0, positives=0.25):
    """Two models whose mistakes are much alike, as those of two trainings are."""
    rng = np.random.default_rng(seed)
    targets, shared = (rng.random(rows) < positives).astype(int), rng.normal(size=rows)
    return [
        with_auc(targets, auc, 0.9**0.5 * shared + 0.1**0.5 * rng.normal(size=rows))
        for auc in (candidate_auc, baseline_auc)
    ]


def against(candidate, baseline, **fields):
    """The evidence of a candidate and its baseline, version 7."""
    return Evidence(candidate, [EarlierScores(7, baseline)] if baseline else [], **fields)


def multiclass(rows=500, seed=0, label=MULTICLASS):
    rng, classes = np.random.default_rng(seed), len(label.classes)
    targets = rng.integers(classes, size=rows)
    logits = rng.normal(size=(rows, classes)) + 2 * np.eye(classes)[targets]
    return Scored(label, targets, softmax(logits, axis=1).astype(np.float32))


def regression(error, rows=2000, seed=0):
    rng = np.random.default_rng(seed)
    targets = rng.normal(size=rows)
    return Scored(REGRESSION, targets, targets + error * rng.normal(size=rows))


def forecast(error, naive_error, rows=200):
    targets, ours, naive = np.random.default_rng(0).normal(size=(3, rows, 4, 1))
    return Scored(FORECAST, targets, targets + error * ours, naive=targets + naive_error * naive)
