"""A logistic regression in the place of mlcore's model, so that a year of nights takes seconds."""

import datetime as dt
import functools
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from workload import CATEGORIES, NUMBERS, day_number, flights

WINDOW_DAYS = 28
GENERATED = [f"x{place}" for place in range(8)]


class Feed:
    """Days of rows, and the model that a night would train on the window that ends with each."""

    def __init__(self, rows: pd.DataFrame, label: str, numbers: list[str], categories: list[str]) -> None:
        self.label, self.numbers, self.categories = label, numbers, categories
        self.days = [day for _, day in rows.groupby("day")]
        self.dates: list[dt.date] = [day["day"].iloc[0] for day in self.days]
        self._scale = rows[numbers].mean(), rows[numbers].std()
        self._values = {name: rows[name].value_counts().index[:16].to_numpy() for name in categories}
        self._inputs = [self.inputs(day) for day in self.days]
        self.model = functools.cache(self._train)

    def inputs(self, rows: pd.DataFrame) -> np.ndarray:
        numbers = ((rows[self.numbers] - self._scale[0]) / self._scale[1]).to_numpy()
        return np.hstack([numbers, *(rows[[name]].to_numpy() == values for name, values in self._values.items())])

    def predict(self, trained: int, day: int) -> np.ndarray:
        """With the model of one night."""
        return self.model(trained).predict_proba(self._inputs[day])[:, 1]

    def _train(self, night: int) -> LogisticRegression:
        window = slice(max(night + 1 - WINDOW_DAYS, 0), night + 1)
        labels = np.concatenate([day[self.label] for day in self.days[window]])
        return LogisticRegression(solver="newton-cholesky", tol=1e-3).fit(np.vstack(self._inputs[window]), labels)


def real_flights(data: Path) -> Feed:
    return Feed(flights(data), "late", NUMBERS, CATEGORIES)


def sudden_drifts(seed: int, every: int) -> Feed:
    return Feed(generated(seed, every), "y", GENERATED, [])


def generated(seed: int, every: int, days: int = 365, rows: int = 1000) -> pd.DataFrame:
    """Three of eight coefficients are drawn anew every so many days. The inputs never change, so only labels tell."""
    random = np.random.default_rng(seed)
    names, weights, frames = GENERATED, random.normal(size=8), []
    for number in range(1, days + 1):
        if number % every == every * 2 // 3:
            weights[random.choice(8, 3, replace=False)] = random.normal(size=3)
        inputs = random.normal(size=(rows, 8))
        labels = random.logistic(size=rows) < 2.5 * inputs @ weights / np.linalg.norm(weights)
        frames.append(pd.DataFrame(inputs, columns=names).assign(y=labels.astype(int), day=day_number(number)))
    return pd.concat(frames)
