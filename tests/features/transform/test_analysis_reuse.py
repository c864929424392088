import datetime as dt

import numpy as np
import pyarrow as pa
import pytest

from mlcore.features.transform.analysis_reuse import why_outgrown, why_unusable
from mlcore.features.transform.summaries import merged, summary_of
from mlcore.records.model import InputSpec
from mlcore.records.training import Analysis, Lookups, Moments, Summary


def day(mean=50.0, spread=10.0, unknown=0, words=0, classes=("0", "1")):
    return Summary(
        numbers={"size": Moments(count=[1000], mean=[mean], variance=[spread**2])},
        lookups={
            "colour": Lookups(total=1000, unknown=unknown),
            "note": Lookups(total=9000, unknown=words, tokens=True),
        },
        classes=classes,
    )


@pytest.mark.parametrize(
    ("usual", "newer", "reason"),
    [
        (day(), [day(mean=52, spread=11, unknown=2, words=90)], None),
        (day(), [day(mean=80)], "'size'"),
        (day(), [day(spread=50)], "'size'"),
        (day(spread=0), [day(spread=0)], None),
        (day(spread=0), [day(spread=0.1)], "'size'"),
        (day(), [day(unknown=3), day(unknown=3)], "0.3% of the newest values of 'colour'"),
        (day(), [*[day()] * 12, day(unknown=6)], "0.6% of the newest values of 'colour'"),
        (day(unknown=100), [day(unknown=102)], None),
        (day(), [day(words=900)], "'note'"),
        (day(), [day(classes=["0", "2"])], "new class '2'"),
    ],
)
def test_an_analysis_fits_until_the_training_days_differ(usual, newer, reason):
    found = why_outgrown(merged([usual] * 10), [usual] * 9, newer)
    assert found is None if reason is None else reason in found


def march(number):
    return dt.date(2024, 3, number)


@pytest.mark.parametrize(
    ("libraries", "days", "partitions", "reason"),
    [
        ("2.16", (2, 4), ["b", "c"], None),
        ("2.21", (2, 4), ["b", "c"], "another release"),
        ("2.16", (2, 2), ["b", "c"], "now held out"),
        ("2.16", (2, 4), ["c"], "2024-03-02 are no longer used"),
    ],
)
def test_what_rules_an_analysis_out(libraries, days, partitions, reason):
    read = {"a": march(1), "b": march(2), "c": march(3)}
    analysis = Analysis.model_construct(libraries="2.16", partitions=read, last_day=march(3))
    found = why_unusable(analysis, libraries, tuple(map(march, days)), partitions)
    assert found is None if reason is None else reason in found


def test_merged_summaries_equal_the_summary_of_all_rows():
    values = np.array([np.nan, np.nan, 1e6, 3, np.inf, -8, 0.5])
    inputs = [InputSpec(name="size", type="number")]
    parts = [summary_of(pa.table({"size": part}), inputs, {}, [], []) for part in np.split(values, [2, 4])]
    found, present = merged(parts).numbers["size"], values[np.isfinite(values)]
    assert [*found.count, *found.mean, *found.variance] == pytest.approx([4, present.mean(), present.var()])
