import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from mlcore.features.transform.rare_values import min_count
from mlcore.records.training import Transformed
from tests.pipelines import run_to, write_project


@pytest.mark.parametrize(
    ("rows_of_each_value", "weight", "expected"),
    [
        ([500, 300, 4, 1, 1], 1, None),
        ([1, 2, 3, 4, 5, 6, 7], 1, 1),
        ([1] * 100, 1, None),
        ([1] * 100 + [3] * 20, 1, 2),
        ([1] * 100, 40, 1),
        ([1] * 100, 40.5, None),
    ],
)
def test_rare_values_are_kept_where_they_come_back(rows_of_each_value, weight, expected):
    values = np.repeat(np.arange(len(rows_of_each_value)), rows_of_each_value).astype(str)
    assert min_count(pa.chunked_array([[None, *values[1:]]]), np.full(len(values), weight)) == expected


def test_brands_of_a_few_rows_are_known_and_ids_are_not(tmp_path):
    def rows_of(day):
        place = np.arange(200)
        ids, brands = [f"{day}-{each}" for each in place], [f"{day}-{each // 3}" for each in place]
        return pd.DataFrame({"id": ids, "brand": brands, "sold": place % 2})

    project = write_project(tmp_path, rows_of, features={"id": "category", "brand": "category"})
    lookups = run_to(project, "transform").output("transform", Transformed).value.choice.analysis.summary.lookups
    assert (lookups["id"].unknown_share, lookups["brand"].unknown_share) == (1, 0)
