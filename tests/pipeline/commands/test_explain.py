import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

import mlcore
from mlcore.cli.app import app
from mlcore.records.evaluation import IMPORTANCE_FILE
from tests.pipelines import LAST_DAY, days_ago, network_project, sales

pytestmark = pytest.mark.usefixtures("models_loaded_once")

ODD = "<b>noise</b>"


def with_noise(day):
    return sales(day).assign(**{ODD: sales(days_ago(100 + day.day))["size"]})


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    """The second night adds the colour."""
    features = {"size": "number", ODD: "number"}
    file = network_project(tmp_path_factory.mktemp("explain"), with_noise, days=7, features=features)
    first = mlcore.run(file, days_ago(1))
    second = mlcore.run(
        mlcore.load_config(file, ["features.colour=category", "model.type=trees", "train.refit=false"]), LAST_DAY
    )
    return file, first, second


def explained(file, *flags):
    result = CliRunner().invoke(app, ["explain", str(file), *flags])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in flags else result.stdout


def test_the_live_version_is_explained_beside_its_baseline(nights):
    file, first, second = nights
    found = explained(file, "--json")
    assert (found["version"], found["baseline"], found["metric"]) == (second.version, first.version, "auc")
    assert list(found["importance"]) == ["size", "colour", ODD]
    assert found["importance"]["colour"] > 0.05 > abs(found["importance"][ODD])
    assert found["baseline_importance"]["colour"] == 0
    assert "in the baseline" in explained(file)


def test_the_report_names_the_largest_changes(nights):
    _, first, second = nights
    page = Path(second.report_path).read_text()
    assert "colour +0." in page.partition(f"Largest changes from version {first.version}")[2].partition("</p>")[0]
    assert ODD not in page and "&lt;b&gt;noise" in page.partition("Feature importance")[2]


def test_a_version_without_stored_figures_is_measured(nights):
    file, first, _ = nights
    for stored in file.parent.glob(f".mlcore/shop/outputs/evaluate/{first.evaluation}/*/{IMPORTANCE_FILE}"):
        stored.unlink()
    found = explained(file, "--version", str(first.version), "--json")
    assert list(found["importance"]) == ["size", ODD] and found["importance"]["size"] > 0.2
    assert explained(file, "--rows", "50", "--json")["rows"] == 50
