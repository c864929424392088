import json
import subprocess
import sys
from dataclasses import replace

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from mlcore.cli.app import app
from mlcore.config import load_config
from mlcore.data.ingest import parsing as ingest
from mlcore.data.readers import rows as reader_limits
from mlcore.errors import ConfigError, DataError, MlcoreError, UserCodeError
from mlcore.pipeline.stages.plan import plan
from mlcore.pipeline.stages.runner import run_stage
from mlcore.pipeline.stages.validate import validate
from mlcore.validation.summary import validation_summary
from tests.validation.days import Project, date, orders, replaced, thousandfold

HEADER = "price,items,shop,weekday,returned\n"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def used(output):
    return [(partition.date - date(0)).days for partition in output.value.partitions]


def left_out(output):
    return {(each.date - date(0)).days: each.reason for each in output.value.left_out}


def stored_rows(project, partition):
    return pa.concat_tables(pq.read_table(project.run.workspace.home.path / shard.path) for shard in partition.shards)


def test_only_new_and_changed_days_are_parsed(project):
    project.write_days(range(4))
    first = project.validate(2)
    before = project.attempts()
    assert project.validate(2).cached
    project.write(1, orders(1, rows=390))
    second = project.validate(3)
    assert used(second) == [0, 1, 2, 3]
    assert len(project.attempts() - before) == 2
    assert second.value.partitions[0] == first.value.partitions[0]


def test_an_unchanged_window_imports_nothing_heavy(project):
    project.write_days([0])
    project.validate(0)
    code = (
        "import sys; from mlcore.runs.run import Run; from mlcore.pipeline.stages.validate import validate;"
        "from mlcore.validation.summary import validation_summary;"
        "run = Run.open(sys.argv[1]); assert validate(run).cached and validation_summary(run).passed;"
        "assert not {'numpy', 'pyarrow', 'tensorflow', 'apache_beam'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, project.run.folder.url], check=True)


def test_split_files_keep_every_row_in_order(project, monkeypatch):
    monkeypatch.setattr(reader_limits, "PIECE_BYTES", 8000)
    monkeypatch.setattr(ingest, "TASK_BYTES", 8000)
    monkeypatch.setattr(ingest, "SHARD_ROWS", 100)
    tables = [orders(0, rows=1000), orders(1, rows=10, returned=replaced(0.3, None)), orders(2, rows=10)]
    for name, table in zip("abc", tables, strict=True):
        project.write(0, table, f"{name}.csv")
    (partition,) = project.validate(0).value.partitions
    assert (partition.rows, partition.dropped, partition.days) == (1017, 3, {date(0): 1017})
    assert max(shard.rows for shard in partition.shards) == 100
    assert stored_rows(project, partition)["price"].equals(pa.concat_tables(tables).drop_null()["price"])


def test_small_files_share_a_shard_and_wide_rows_get_smaller_ones(project, monkeypatch):
    for number in range(4):
        project.write(0, orders(number), f"{number}.csv")
    assert [shard.rows for shard in project.validate(0).value.partitions[0].shards] == [1600]
    monkeypatch.setattr(ingest, "SHARD_BYTES", 5000)
    project.write_days([1])
    assert max(shard.rows for shard in project.validate(1).value.partitions[1].shards) < 200


def test_lost_rows_fail_the_stage_and_are_not_stored(project, monkeypatch):
    project.write_days([0])
    with monkeypatch.context() as patch:
        write = pq.write_table
        patch.setattr(pq, "write_table", lambda table, *rest, **options: write(table.slice(1), *rest, **options))
        with pytest.raises(MlcoreError, match="read 400 rows, wrote 399"):
            project.validate(0)
    assert project.validate(0).value.partitions[0].rows == 400


def test_a_file_that_changes_after_the_plan_is_not_remembered_as_broken(project):
    project.write_days([0])
    run = plan(load_config(project.file), date(0))
    project.write(0, orders(1))
    with pytest.raises(DataError, match="changed"):
        validate(run)
    project.write_days([0])
    assert used(project.validate(0)) == [0]


def test_a_file_that_is_read_while_its_bytes_are_written_again_is_not_remembered_as_broken(project, monkeypatch):
    def overlapped(*arguments):
        project.write_days([0])
        return replace(parse(*arguments), failure="It is cut short.")

    project.write_days([0])
    parse = ingest._parse
    with monkeypatch.context() as patch:
        patch.setattr(ingest, "_parse", overlapped)
        with pytest.raises(DataError, match="cut short"):
            project.validate(0)
    assert used(project.validate(0)) == [0]


def test_a_file_that_a_worker_cannot_see_is_not_remembered_as_broken(project, monkeypatch):
    def unmounted(*arguments):
        (project.folder / "data").rename(project.folder / "elsewhere")
        try:
            return parse(*arguments)
        finally:
            (project.folder / "elsewhere").rename(project.folder / "data")

    project.write_days([0])
    parse = ingest._parse
    with monkeypatch.context() as patch:
        patch.setattr(ingest, "_parse", unmounted)
        with pytest.raises(DataError, match="vanished"):
            project.validate(0)
    assert used(project.validate(0)) == [0]


def test_a_column_that_is_gone_stops_the_run_and_the_report_is_saved(project):
    project.write_days([0])
    project.write(1, orders(1, shop=None))
    run = plan(load_config(project.file), date(1), accept=True)
    with pytest.raises(DataError, match="The column 'shop' is absent"):
        run_stage(run, "train")
    assert b"is absent" in run.report.read_bytes()
    assert run.failure().stage == "validate"
    assert not validation_summary(run).passed


def test_a_column_missing_from_one_file_counts_as_missing_there(project):
    project.write(0, orders(0, rows=300))
    project.write(0, orders(1, rows=100, shop=None), "b.csv")
    project.validate(0)
    shares = {each.column: each.newest_missing for each in validation_summary(project.run).distributions}
    assert (shares["shop"], shares["price"]) == (0.25, 0)


def test_bad_rows_are_totalled_for_the_day_and_set_aside(project):
    for name in "ab":
        project.write(0, f"{HEADER}1,1,north,Mon,1\ndear,1,north,Mon,0\n", f"{name}.csv")
    with pytest.raises(DataError, match=r"2 of its rows cannot be read.*a\.csv, line 3"):
        project.validate(0, "data.max_bad_rows=1")
    (partition,) = project.validate(0, "data.max_bad_rows=2").value.partitions
    assert (partition.rows, partition.bad_rows) == (2, 2)
    (attempt,) = project.attempts()
    assert [json.loads(file.read_text())["line"] for file in (attempt / "bad_rows").iterdir()] == [3, 3]


@pytest.mark.parametrize(
    ("text", "reason"),
    [(f"{HEADER}dear,1,north,Tue,0\n", "'dear'"), (HEADER, "no rows"), (f"{HEADER}1,1,north,Tue,\n", "with a label")],
)
def test_an_unreadable_day_stops_its_night_and_is_then_left_out(project, text, reason):
    project.write_days([0, 2])
    project.write(1, text)
    with pytest.raises(DataError, match=reason):
        project.validate(1)
    output = project.validate(2)
    assert used(output) == [0, 2]
    assert reason in left_out(output)[1]
    assert len(project.attempts()) == len(output.value.partition_keys) == 3


def test_an_older_day_that_the_users_reader_chokes_on_is_left_out(tmp_path):
    project = Project(tmp_path, data={"path": "data/{date}/*.csv", "reader": "own.py:read"})
    (tmp_path / "own.py").write_text("import pyarrow.csv\n\ndef read(path):\n    return pyarrow.csv.read_csv(path)\n")
    project.write(0, f"{HEADER}ragged\n")
    project.write_days([1])
    with pytest.raises(UserCodeError):
        project.validate(0)
    assert "ragged" in left_out(project.validate(1))[0]


def test_a_broken_day_is_shown_and_stays_out_as_the_window_slides(project):
    project.write_days([0, 1, 2, 4, 5, 6])
    project.write(3, orders(3, shop=replaced(0.6, "online")))
    with pytest.raises(DataError) as stopped:
        project.validate(3, "data.window_days=4")
    assert "'shop' has a new value ('online') in 240 of 400 rows" in str(stopped.value)
    assert "shop='online', returned=" in str(stopped.value)
    assert f"pipeline.yaml --date {date(3)}`" in str(stopped.value).splitlines()[-1]
    shop = validation_summary(project.run).distributions[0]
    assert (shop.column, shop.anomalous, shop.labels[0], shop.newest[0], shop.window[0]) == (
        "shop",
        True,
        "online",
        0.6,
        0,
    )

    output = project.validate(6, "data.window_days=4")
    assert (used(output), list(left_out(output))) == ([4, 5, 6], [3])
    project.write_days([3])
    assert used(project.validate(6, "data.window_days=4")) == [3, 4, 5, 6]


def test_days_before_the_window_still_tell_what_is_normal(project):
    project.write_days(range(3))
    project.write_days([3], price=thousandfold)
    project.validate(2)
    with pytest.raises(DataError, match="times larger"):
        project.validate(3, "data.window_days=1")
    project.write_days(range(3), price=thousandfold)
    project.write_days([4], price=thousandfold)
    assert used(project.validate(4, "data.window_days=1")) == [4]


def test_a_day_that_had_nothing_before_it_is_judged_when_a_backfill_brings_earlier_days(project):
    project.write_days(range(3))
    project.write_days([3], price=thousandfold)
    assert "Drift was not judged" in project.validate(3, "data.window_days=1").value.notes[0]
    with pytest.raises(DataError, match="times larger"):
        project.validate(3)


def test_accepting_the_first_day_of_a_change_lets_the_later_ones_in(project):
    project.write_days(range(3))
    project.write_days(range(3, 6), price=thousandfold)
    with pytest.raises(DataError, match=f"--date {date(3)}"):
        project.validate(5)
    result = CliRunner().invoke(app, ["accept", str(project.file), "--date", str(date(3)), "--json"])
    assert json.loads(result.stdout)["date"] == str(date(3))
    output = project.validate(5)
    assert used(output) == list(range(6))
    assert f"{date(3)} was accepted" in output.value.notes[0]


def test_an_acceptance_holds_for_the_bytes_that_were_accepted(project):
    project.write_days(range(3))
    project.write_days([3], price=thousandfold)
    assert used(project.validate(3, accept=True)) == [0, 1, 2, 3]
    project.write_days([3], items=thousandfold)
    with pytest.raises(DataError, match="'items'"):
        project.validate(3)


def test_an_expected_date_passes_and_one_outside_the_window_changes_nothing(project):
    project.write_days(range(3))
    project.write_days([3], rows=20)
    assert "expected_dates" in project.validate(3, f"validate.expected_dates=[{date(3)}]").value.notes[0]
    assert project.validate(3, f"validate.expected_dates=[{date(3)}, {date(300)}]").cached


def test_undated_files_are_each_needed_and_none_is_compared_with_another(tmp_path):
    project = Project(tmp_path, data={"path": "train.csv", "test_path": "test.csv"})
    pyarrow.csv.write_csv(orders(0), tmp_path / "train.csv")
    pyarrow.csv.write_csv(orders(1, rows=10), tmp_path / "test.csv")
    partitions = project.validate(0, "validate.min_rows=100").value.partitions
    assert [(each.role, each.date, each.rows) for each in partitions] == [("data", None, 400), ("test", None, 10)]
    pyarrow.csv.write_csv(orders(1, price=None), tmp_path / "test.csv")
    with pytest.raises(DataError, match="stopped at the test data"):
        project.validate(0)


def test_a_derived_label_need_not_be_in_the_files(tmp_path):
    project = Project(tmp_path, label_inputs={}, module_file="own.py")
    (tmp_path / "own.py").write_text("def preprocessing_fn(inputs):\n    return inputs\n")
    project.write_days(range(4), returned=None)
    assert used(project.validate(3)) == [0, 1, 2, 3]


def test_settings_for_an_unknown_column_are_refused(project):
    project.write_days([0])
    with pytest.raises(ConfigError, match="Did you mean 'price'"):
        project.validate(0, "validate.features.prise.drift=false")


def test_with_warn_a_broken_day_is_used_and_named_but_never_becomes_the_norm(project, caplog):
    project.write_days(range(3))
    project.write_days([3, 4], price=thousandfold)
    for cached in (False, True):
        caplog.clear()
        output = project.validate(4, "validate.on_anomaly=warn")
        assert (output.cached, used(output)) == (cached, [0, 1, 2, 3, 4])
        assert sum("times larger" in each.message for each in caplog.records if each.levelname == "WARNING") == 2
    assert validation_summary(project.run).anomalies[0].column == "price"
    with pytest.raises(DataError, match="times larger"):
        project.validate(4)
    project.write(4, orders(4, shop=None))
    with pytest.raises(DataError, match="is absent"):
        project.validate(4, "validate.on_anomaly=warn")


def test_a_day_that_repeats_the_only_one_before_it_is_stopped(project):
    project.write_days([0])
    project.write(1, orders(0))
    with pytest.raises(DataError, match=f"repeat those of {date(0)}"):
        project.validate(1)


@pytest.mark.parametrize("label", ["0", None])
def test_a_day_without_positives_or_labels_points_to_the_lag(project, label):
    project.write_days(range(3))
    project.write_days([3], returned=replaced(1, label))
    with pytest.raises(DataError) as stopped:
        project.validate(3)
    assert "schedule.lag_days" in str(stopped.value).splitlines()[-1]
