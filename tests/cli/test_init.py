import datetime as dt

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from mlcore.cli.app import app
from mlcore.cli.drafting import example_names, examples, write_example
from mlcore.cli.drafting.draft import Wanted, write_draft
from mlcore.config import load_config
from mlcore.data.columns.declared import DAY
from mlcore.data.events.needs import config_of
from mlcore.data.readers.reading import read_piece
from mlcore.data.readers.rows import FilePiece
from mlcore.data.readers.settings import parse_settings
from mlcore.data.sources.partitions import find_partitions
from mlcore.errors import ConfigError, DataError
from tests.data.ingest.test_grouping import statements
from tests.data.readers import forms
from tests.data.readers.reading import saved

RANDOM = np.random.default_rng(0)


def newest_batches(config, date=None):
    partitions, _ = find_partitions(config, date or config.schedule.default_date())
    newest = [partition for partition in partitions if partition.role == "data"][-1]
    settings = parse_settings(config, {})
    return [batch for file in newest.files for batch in read_piece(FilePiece(file), settings, newest.date)]


def kinds_of(config):
    return {name: each.type for name, each in config.features.items()}


def drafted(tmp_path, columns, label="y", **csv):
    path = saved(tmp_path, pd.DataFrame(columns).to_csv(index=False, **csv))
    file, draft = write_draft(str(path), label, tmp_path / "my project")
    config = load_config(file)
    assert not any(batch.absent for batch in newest_batches(config))
    return config, " ".join(draft.warnings)


@pytest.mark.parametrize("name", example_names())
def test_each_example_is_written_with_readable_data_that_ends_yesterday(tmp_path, name):
    config = load_config(write_example(name, tmp_path))
    batches = newest_batches(config_of(config, config.data.each.events) if config.data.each else config)
    assert not any(batch.absent for batch in batches)
    days = {day for batch in batches for day in batch.table[DAY].unique().to_pylist()}
    assert max(days) == (config.schedule.default_date() if config.has_days else None)
    assert '"pipeline.yaml"' in (tmp_path / "dag.py").read_text()


def test_an_examples_times_are_moved_and_its_code_is_copied(tmp_path, monkeypatch):
    settings = "name: a\ntask: regression\nlabel: y\nfeatures: {x: category}\nmodule_file: a_model.py\n"
    saved(tmp_path, settings + "data: {path: data/a/*.csv, time_column: t}\n", "dags/a.yaml")
    saved(tmp_path, "y,x,t\n1,a,2013-01-01T05:00Z\n2,b,2013-01-03T06:00Z\n", "dags/data/a/rows.csv")
    for name, text in {"a.py": "", "a_model.py": "import layers", "layers.py": "SIZE = 1"}.items():
        saved(tmp_path, text, f"dags/{name}")
    monkeypatch.setattr(examples, "EXAMPLES", tmp_path / "dags")
    config = load_config(write_example("a", tmp_path / "new"))
    last = config.schedule.default_date()
    moved = f"y,x,t\n1,a,{last - dt.timedelta(2)}T05:00Z\n2,b,{last}T06:00Z\n"
    assert (tmp_path / "new/data/rows.csv").read_text() == moved
    assert (tmp_path / "new/layers.py").read_text() == "SIZE = 1"


def test_nothing_is_overwritten(tmp_path):
    saved(tmp_path, "mine", "dag.py")
    with pytest.raises(ConfigError, match=r"dag\.py exists"):
        write_example("molecules", tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["dag.py"]
    with pytest.raises(ConfigError, match=r"Choose one of: .*molecules"):
        write_example("../molecules", tmp_path)


def test_types_are_drafted_and_odd_names_survive_the_yaml(tmp_path):
    rows = 400
    columns = {
        "y": RANDOM.normal(size=rows),
        "price: #1": RANDOM.normal(size=rows),
        "null": RANDOM.choice(["02116", "10001"], rows),
        "no\nyes": RANDOM.choice(["NA", "DE"], rows),
        "quarter": RANDOM.integers(1, 5, rows),
        "age": ["unknown", *RANDOM.integers(18, 80, rows - 1)],
        "said": [f"where is parcel {n}" for n in range(rows)],
        "when": pd.date_range("2024-01-01", periods=rows).strftime("%d.%m.%Y"),
        "pair": [f"[{n}, 0.5]" for n in range(rows)],
    }
    config, warnings = drafted(tmp_path, columns, sep=";", decimal=",")
    kinds = ["number", "category", "category", "category", "number", "text", "timestamp", "number"]
    assert {name: each.type for name, each in config.features.items()} == dict(zip([*columns][1:], kinds, strict=True))
    assert (config.name, config.task, config.features["pair"].shape) == ("my_project", "regression", [2])
    assert "'unknown'" in warnings
    assert config.data.csv.day_first is True


def test_numbers_as_a_spreadsheet_shows_them_are_pointed_out(tmp_path):
    y, price, ratio, income = RANDOM.uniform(1, 99, (4, 300))
    columns = {
        "y": y,
        "price": [f"{each:.2f} €" for each in price],
        "ratio": ["#DIV/0!"] * 30 + list(ratio[30:]),
        "income": [999_999_999, *income[1:]],
    }
    config, warnings = drafted(tmp_path, columns)
    assert kinds_of(config) == {"price": "number", "ratio": "number", "income": "number"}
    for warning in ("'ratio' has '#DIV/0!'", "'income' has 999999999, far"):
        assert warning in warnings
    assert drafted(tmp_path / "other", columns, label="price")[0].task == "regression"


def test_counts_stay_numbers_and_ids_become_categories(tmp_path):
    def whole(low, high):
        return RANDOM.integers(low, high, 1000)

    counts = {"children": whole(0, 4), "items": whole(1, 9), "orders_per_store": whole(0, 6), "age": whole(18, 80)}
    codes = {"StoreID": whole(1, 60), "agent": whole(1, 200), "month": whole(1, 9), "ref": whole(700_000, 700_040)}
    config, _ = drafted(tmp_path, {"y": RANDOM.normal(size=1000), **counts, **codes})
    assert kinds_of(config) == dict.fromkeys(counts, "number") | dict.fromkeys(codes, "category")


def test_a_code_that_holds_the_label_is_left_out_however_many_values_it_has(tmp_path):
    batch, y = RANDOM.integers(0, 300, 1500), RANDOM.choice(["kept", "lost"], 1500)
    columns = {"y": y, "lot": [f"b{n}" for n in batch], "tag": [f"{n}{end}" for n, end in zip(batch, y, strict=True)]}
    config, warnings = drafted(tmp_path, columns)
    assert list(config.features) == ["lot"]
    assert "'tag' gives the label away" in warnings


@pytest.mark.parametrize(
    ("layout", "pattern"),
    [("dt={}/tier={}/20240401_0007", "dt={date}/*"), ("tier={1}/dt={0}/a.csv", "tier=*/dt={date}/*.csv")],
)
def test_folders_give_the_date_and_a_feature_and_an_index_in_each_file_is_left_out(tmp_path, layout, pattern):
    for day in range(1, 9):
        for tier in "ab":
            rows = pd.DataFrame(RANDOM.normal(size=(40, 2)), columns=["y", "x"]).to_csv(index_label="n")
            saved(tmp_path, rows, "lake/" + layout.format(f"2024-03-0{day}", tier))
    config = load_config(write_draft(str(tmp_path / "lake"), "y", tmp_path)[0])
    assert (config.data.path, list(config.features)) == (f"{tmp_path}/lake/{pattern}", ["x", "tier"])


def test_the_fields_of_a_struct_are_drafted(tmp_path):
    rows = [{"y": y, "cart": {"sum": x, "shop": {"town": "ab"[x > 0]}}} for y, x in RANDOM.normal(size=(9, 2)).tolist()]
    path = saved(tmp_path, forms.parquet(rows), "rows.parquet")
    config = load_config(write_draft(str(path), "y", tmp_path)[0])
    assert kinds_of(config) == {"cart.sum": "number", "cart.shop.town": "category"}


def test_a_file_without_a_header_is_pointed_to_the_setting(tmp_path):
    with pytest.raises(ConfigError, match=r"first row is '1', 'a'. If that is no header.*`data.columns`"):
        drafted(tmp_path, {"y": [1, 2], "x": ["a", "b"]}, header=False)


def test_a_date_that_only_one_class_has_is_left_out(tmp_path):
    y, days = RANDOM.choice(["Y", "N"], 300, p=[0.7, 0.3]), pd.date_range("2024-01-01", periods=300)
    config, warnings = drafted(tmp_path, {"y": y, "bought": days, "refunded": days.where(y == "Y")})
    assert (list(config.features), config.positive_label) == (["bought"], "Y")
    assert "'refunded' gives the label away" in warnings


def test_ids_and_the_parts_of_a_label_are_left_out_with_a_warning(tmp_path):
    casual, registered = RANDOM.integers(0, 90, (2, 300))
    columns = {"row": range(300), "ref": [f"r{n}" for n in range(300)], "temp": casual + RANDOM.normal(0, 9, 300)}
    config, warnings = drafted(
        tmp_path, columns | {"casual": casual, "registered": registered, "y": casual + registered}
    )
    assert list(config.features) == ["temp"]
    for warning in (
        "'row' looks like an id",
        "'ref' looks like",
        "'casual' gives the label away",
        "'registered' gives",
    ):
        assert warning in warnings


def test_the_column_that_a_class_was_cut_from_is_left_out_and_a_merely_good_one_kept(tmp_path):
    delay = RANDOM.normal(size=1000)
    columns = {"delay": delay, "forecast": delay + RANDOM.normal(0, 0.3, 1000), "y": np.where(delay > 1, "late", "ok")}
    config, _ = drafted(tmp_path, columns)
    assert (list(config.features), config.task, config.positive_label) == (["forecast"], "binary", "late")


@pytest.mark.parametrize(
    ("values", "task"),
    [
        (["Yes", "no", "NA"], "binary"),
        ([1, 2, 3], "multiclass"),
        (["a", "b", "c"], "multiclass"),
        ([0.5, 1, 2], "regression"),
    ],
)
def test_the_task_follows_from_the_label(tmp_path, values, task):
    config, _ = drafted(tmp_path, {"Y": values * 30, "x": RANDOM.normal(size=90)})
    assert (config.task, config.positive_label) == (task, None)


@pytest.mark.parametrize(
    ("layout", "pattern"),
    [
        ("dt=%Y-%m-%d/part-%j.csv", "dt={date}/*.csv"),
        ("sales_%Y%m%d.csv", "sales_{date:%Y%m%d}.csv"),
        ("%Y/%m/%d/a.csv", "{date:%Y/%m/%d}/*.csv"),
        ("year=%Y/month=%-m/day=%-d/a.csv", "{date:year=%Y/month=%-m/day=%-d}/*.csv"),
    ],
)
def test_daily_files_get_a_pattern_and_a_command_for_their_last_day(tmp_path, layout, pattern):
    for day in range(5, 15):
        saved(tmp_path, "y,x\n0,1.5\n1,2.5\n", f"data/{dt.date(2024, 3, day):{layout}}")
    done = CliRunner().invoke(app, ["init", str(tmp_path), "--data", str(tmp_path / "data"), "--label", "y"])
    assert done.stdout.rstrip().endswith("pipeline.yaml --date 2024-03-14")
    found = load_config(tmp_path / "pipeline.yaml")
    assert found.data.path.replace("year={date:", "{date:year=") == f"{tmp_path}/data/{pattern}"
    assert len(find_partitions(found, dt.date(2024, 3, 14))[0]) == 10


def test_data_that_cannot_be_drafted_from_is_explained(tmp_path):
    with pytest.raises(ConfigError, match=r"no column 'prize'\. Did you mean 'price'"):
        drafted(tmp_path, {"price": [1, 2], "x": [3, 4]}, label="prize")
    with pytest.raises(DataError, match="needs two values"):
        drafted(tmp_path, {"y": [1, 1], "x": [3, 4]})
    with pytest.raises(DataError, match="no column to predict 'y' from"):
        drafted(tmp_path, {"y": [1, 2], "x": [3, 3]})


def test_a_forecast_is_drafted_with_its_key_its_sizes_and_its_last_day(tmp_path):
    places = pd.MultiIndex.from_product(
        [["north", "south"], ["tea", "jam", "oil"], pd.date_range("2024-01-01", periods=150)]
    )
    rows = places.to_frame(index=False, name=["store", "item", "day"])
    rows = rows.assign(price=RANDOM.random(900), shelf=rows["item"] == "tea", sold=RANDOM.poisson(5, 900))
    options = ["--data", str(saved(tmp_path, rows.to_csv(index=False))), "--label", "sold", "--task", "forecast"]
    printed = CliRunner().invoke(app, ["init", str(tmp_path / "new"), *options]).output
    config = load_config(tmp_path / "new/pipeline.yaml")
    forecast = config.forecast
    assert (sorted(forecast.keys), forecast.static) == (["item", "store"], ["shelf"])
    assert (forecast.horizon, forecast.input_window, config.data.window_days) == (7, 56, 150)
    assert kinds_of(config) == {"day": "timestamp", "price": "number", "shelf": "number"}
    assert "2024-05-29" in printed


def test_a_forecast_is_not_drafted_without_times(tmp_path):
    with pytest.raises(DataError, match="needs a column of dates or times"):
        write_draft(str(saved(tmp_path, "x,y\n1,2\n3,5\n")), "y", tmp_path / "new", Wanted("forecast"))


@pytest.mark.parametrize("spelled", ["C{:05}", "{}"])
def test_a_customers_id_is_drafted_as_the_key_of_the_split(tmp_path, spelled):
    rows = statements()
    rows["customer_id"] = rows.pop("customer").map(spelled.format)
    config, _ = drafted(tmp_path, rows, "left")
    assert config.split.key == "customer_id"
    assert list(config.features) == ["a", "b", "c", "spent"]


def test_files_in_another_encoding_are_drafted_once_it_is_named(tmp_path):
    rows = "".join(f"{'Köln' if row % 3 else 'Oslo'},{row % 7},{row % 2}\n" for row in range(60))
    path = str(saved(tmp_path, f"city,x,y\n{rows}".encode("cp1252")))
    with pytest.raises(DataError, match="`--encoding`"):
        write_draft(path, "y", tmp_path / "new")
    assert load_config(write_draft(path, "y", tmp_path / "new", encoding="cp1252")[0]).data.csv.encoding == "cp1252"


def test_a_label_of_tags_is_drafted_as_multilabel(tmp_path):
    tags = ["|".join(RANDOM.choice(["tea", "jam", "oil", "nuts"], count % 4, replace=False)) for count in range(200)]
    assert drafted(tmp_path, {"x": RANDOM.random(200), "y": tags})[0].task == "multilabel"


def test_a_group_drafts_a_ranking_and_is_no_feature(tmp_path):
    rows = pd.DataFrame({"search": np.arange(200) // 5, "x": RANDOM.random(200), "y": RANDOM.integers(2, size=200)})
    command = ["init", str(tmp_path / "new"), "--data", str(saved(tmp_path, rows.to_csv(index=False))), "--label", "y"]
    CliRunner().invoke(app, [*command, "--group", "search"], catch_exceptions=False)
    config = load_config(tmp_path / "new/pipeline.yaml")
    assert (config.task, config.group, kinds_of(config)) == ("ranking", "search", {"x": "number"})
