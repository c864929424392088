"""`init` and `predict` on rows that are in no file."""

import json

import pandas as pd
import pyarrow as pa
import pytest
import yaml
from typer.testing import CliRunner

import mlcore
from mlcore.cli.app import app
from tests.data.sources.databases import QUERY, sqlite_project
from tests.pipelines import LAST_DAY, days_ago, run_to, sales

pytestmark = pytest.mark.usefixtures("models_loaded_once")


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def init(folder, connection, *options):
    return command("init", folder, "--query", QUERY, "--connection", connection, "--label", "sold", *options)


@pytest.fixture(scope="module")
def drafted(cached_project, tmp_path_factory):
    """Its store has a live model of the same rows, which came from files."""
    folder = tmp_path_factory.mktemp("query")
    sqlite_project(folder)
    assert f"--date {LAST_DAY}" in init(folder / "shop", f"sqlite:///{folder}/shop.db", "--date", days_ago(-2))
    assert mlcore.run(cached_project(folder / "files"), LAST_DAY, skip_gate=True).went_live
    (folder / "files/.mlcore").rename(folder / "shop/.mlcore")
    assert run_to(folder / "shop/pipeline.yaml", "validate").stage("validate")
    return folder / "shop/pipeline.yaml"


@pytest.fixture(scope="module")
def from_file(drafted):
    sales(LAST_DAY).to_csv(drafted.with_name("in.csv"), index=False)
    command("predict", drafted, "--input", drafted.with_name("in.csv"), "--output", drafted.with_name("out.parquet"))
    return pd.read_parquet(drafted.with_name("out.parquet"))[["prediction", "probability"]]


def test_init_drafts_the_querys_columns_and_keeps_a_secret_out(drafted, tmp_path):
    settings = yaml.safe_load(drafted.read_text())
    assert (settings["features"], settings["data"]["query"]) == ({"size": "number", "colour": "category"}, QUERY)
    url = settings["data"]["connection"]
    init(tmp_path, f"{url}?password=s3cret", "--date", LAST_DAY)
    assert yaml.safe_load((tmp_path / "pipeline.yaml").read_text())["data"]["connection"] == "${DATABASE_URL}"
    with pytest.raises(mlcore.DataError, match=r"no rows from .* --date"):
        init(tmp_path / "other", url)


@pytest.mark.parametrize("options", [[], ["--query", "select colour, size from sales where day = :date"]])
def test_a_query_is_scored_as_a_file_is(drafted, from_file, tmp_path, options):
    command("predict", drafted, *options, "--date", LAST_DAY, "--output", tmp_path / "out.parquet")
    assert pd.read_parquet(tmp_path / "out.parquet")[from_file.columns].equals(from_file)


def test_a_frame_keeps_its_index_and_columns(drafted, from_file):
    rows = sales(LAST_DAY).astype({"colour": "category"}).set_index("size")
    rows = rows.assign(mixed=[1, "a"] * 100, wait=pd.Timedelta(1), seen=pd.Timestamp(1), prediction="old")
    scored = mlcore.predict(drafted, rows)
    assert scored[from_file.columns].reset_index(drop=True).equals(from_file)
    assert scored.iloc[:, :-2].equals(rows.rename(columns={"prediction": "input_prediction"}))
    assert list(mlcore.predict(drafted, sales(LAST_DAY)[:0]))[-2:] == ["prediction", "probability"]


def test_an_arrow_table_gives_an_arrow_table(drafted, from_file):
    scored = mlcore.predict(drafted, pa.Table.from_pandas(sales(LAST_DAY)), version=20240306001)
    assert scored.select(from_file.columns).to_pandas().equals(from_file)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (pd.DataFrame({"size": [1, "big"], "colour": "red"}), "`rows`, row 2: column 'size' holds 'big'"),
        (pd.DataFrame({"size": [1]}), "`rows` lacks 'colour'"),
        ([{"size": 1}], "expected a pandas DataFrame"),
    ],
)
def test_rows_that_cannot_be_scored_are_named(drafted, rows, expected):
    with pytest.raises(mlcore.MlcoreError, match=expected):
        mlcore.predict(mlcore.load_config(drafted, ["data.max_bad_rows=5"]), rows)


def test_versions_are_those_that_the_command_prints(drafted):
    assert [each["status"] for each in mlcore.versions(drafted)] == ["live"]
    assert mlcore.versions(drafted) == json.loads(command("versions", drafted, "--json"))


def test_the_operator_passes_the_connection_to_its_process(drafted, from_file, tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path))
    from airflow.sdk import DAG

    from mlcore_airflow import PredictOperator
    from tests.airflow_provider.contexts import DagRun

    with DAG("scoring") as dag:
        PredictOperator(config=drafted, date=str(LAST_DAY), output_path=str(tmp_path / "out.parquet"))
    DagRun(dag).execute("predict")
    assert pd.read_parquet(tmp_path / "out.parquet")[from_file.columns].equals(from_file)
