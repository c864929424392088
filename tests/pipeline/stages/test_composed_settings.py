"""Settings that act on the default model's network leave it the refitted blend that it was."""

import pytest
from sklearn.metrics import log_loss

import mlcore
from mlcore.records.training import Selected
from mlcore.runs.run import latest_run
from tests.pipelines import LAST_DAY, NEXT_DAY, days_ago, run_to, sales

METRICS = "def metrics():\n    return {'bias': lambda targets, predictions, weights: (predictions - targets).mean()}\n"


@pytest.fixture
def project(cached_project, tmp_path):
    (tmp_path / "mine.py").write_text(METRICS)
    return cached_project(tmp_path)


def chosen(run):
    return run.output("select", Selected).value.checkpoint


def test_a_module_with_only_metrics_trains_the_same_model(project):
    plain, own = run_to(project, "select"), run_to(project, "select", "module_file=mine.py")
    assert (chosen(own).digest, chosen(own).members[-1].weight) == (
        chosen(plain).digest,
        chosen(plain).members[-1].weight,
    )
    assert "bias" in chosen(own).scores.keys() - chosen(plain).scores.keys()
    assert own.plan.refits


def test_a_warm_start_with_that_module_serves_a_refitted_blend_as_good(project):
    rows, losses, members = sales(days_ago(-2), 3000), [], []
    first = mlcore.run(project, LAST_DAY, skip_gate=True)
    for overrides in ([], ["train.warm_start=true", "module_file=mine.py"]):
        config = mlcore.load_config(project, overrides)
        result = mlcore.run(config, NEXT_DAY, skip_gate=True)
        assert (result.went_live, result.trained_through) == (True, NEXT_DAY)
        losses.append(log_loss(rows.sold, mlcore.predict(config, rows).probability))
        members.append([each.name for each in chosen(latest_run(config)).members])
    assert (result.base_model, "bias" in result.metrics, members[1]) == (first.version, True, members[0])
    assert losses[1] < 1.1 * losses[0]
