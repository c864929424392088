import pytest
from scipy.special import expit

import mlcore
from mlcore.config.tasks import TASKS
from mlcore.errors import ConfigError
from tests.pipelines import LAST_DAY, days_ago, sales, write_project


def with_shares(day):
    rows = sales(day)
    return rows.assign(share=expit(rows["appeal"]))


def test_one_module_and_one_line_add_a_task(tmp_path, monkeypatch):
    file = write_project(tmp_path, with_shares, task="share", label="share", train={"epochs": 8})
    with pytest.raises(ConfigError, match="'share' is not valid"):
        mlcore.load_config(file)
    monkeypatch.setitem(TASKS, "share", "tests.tasks.shares:Share")

    result = mlcore.run(file, LAST_DAY)

    assert (result.status, list(result.metrics)) == ("live", ["brier"])
    rows = mlcore.predict(file, with_shares(days_ago(-1)))
    assert rows["prediction"].between(0, 1).all()
    assert ((rows["prediction"] - rows["share"]) ** 2).mean() < rows["share"].var() / 10
    assert rows["percent"].to_numpy() == pytest.approx(100 * rows["prediction"].to_numpy())
