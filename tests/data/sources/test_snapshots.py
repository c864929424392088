"""Which reading of a day a run gets, whatever the warehouse and other commands have done since."""

import datetime as dt
import shutil

import pytest

from mlcore.cli.drafting.draft import write_query_draft
from mlcore.config import load_config
from mlcore.config.schedule import Schedule
from mlcore.data.sources.databases import database_at
from mlcore.data.sources.partitions import current_partition
from mlcore.pipeline.commands.check import dry_run
from mlcore.pipeline.commands.gc import collect
from tests.data.sources.databases import QUERY, digests, in_sqlite, sqlite_project
from tests.pipelines import LAST_DAY, days_ago

EXPIRE = f"delete from sales where day < '{days_ago(2)}'"


@pytest.fixture
def file(tmp_path):
    return sqlite_project(tmp_path, refresh_days=2)


@pytest.mark.parametrize("change", [EXPIRE, "update sales set size = size + 1"])
def test_looking_does_not_change_what_a_run_gets(file, tmp_path, change):
    before, config = digests(file), load_config(file)
    in_sqlite(tmp_path, f"{change} and day = '{days_ago(3)}'" if "where" in change else change)
    dry_run(config, days_ago(3))
    seen = current_partition(config, "data", days_ago(3), refresh=True)
    assert (seen.files[0].digest == before[days_ago(3)]) == (change == EXPIRE)
    assert current_partition(config, "data", days_ago(3), looking=True) == seen
    assert digests(file)[days_ago(3)] == before[days_ago(3)]


def test_a_day_that_only_a_look_has_read_is_still_read_by_the_run(file, tmp_path):
    dry_run(load_config(file), LAST_DAY)
    in_sqlite(tmp_path, EXPIRE)
    assert list(digests(file)) == [days_ago(2), days_ago(1), LAST_DAY]
    assert current_partition(load_config(file), "data", days_ago(3), looking=True) is None


def test_an_empty_answer_leaves_a_snapshot_until_retention_removes_it(file, tmp_path):
    before = digests(file)
    in_sqlite(tmp_path, EXPIRE)
    assert digests(file, "data.refresh_days=9") == before
    collect(load_config(file), now=dt.datetime.now(dt.UTC) + dt.timedelta(days=31))
    assert list(digests(file)) == [days_ago(2), days_ago(1), LAST_DAY]


def test_expired_days_outlast_a_move_of_the_database_but_are_not_lent_to_another(file, tmp_path):
    before = digests(file)
    in_sqlite(tmp_path, EXPIRE)
    shutil.copy(tmp_path / "shop.db", tmp_path / "moved.db")
    assert digests(file, "data.connection=sqlite:///moved.db") == before
    in_sqlite(tmp_path, "update sales set size = size + 1")
    assert list(digests(file)) == [days_ago(2), days_ago(1), LAST_DAY]
    assert digests(file, "data.connection=sqlite:///moved.db") == before


def test_a_user_or_an_option_may_lead_to_other_data_and_a_password_does_not():
    urls = ["dev:a@db/x", "dev:b@db/x", "prod:a@db/x", "dev:a@db/x?account=other", "dev:a@db/x?database=other"]
    first, *others = (database_at(f"snowflake://{url}").identity for url in urls)
    assert [each == first for each in others] == [True, False, False, False]


@pytest.mark.parametrize("blank", ["null", "''", "'NA'"])
def test_a_day_is_read_again_until_its_labels_have_come(file, tmp_path, blank):
    old = f"day = '{days_ago(4)}'"
    in_sqlite(tmp_path, f"update sales set sold = {blank} where {old} and rowid % 2")
    waiting = digests(file)[days_ago(4)]
    in_sqlite(tmp_path, f"update sales set sold = 1 where {old} and rowid % 2")
    whole = digests(file)[days_ago(4)]
    in_sqlite(tmp_path, f"update sales set size = 1 where {old}")
    assert waiting != whole == digests(file)[days_ago(4)]


def test_a_day_that_was_read_before_its_lag_had_passed_is_read_again(file, tmp_path, monkeypatch):
    with monkeypatch.context() as then:
        then.setattr(Schedule, "local_day", lambda *_: LAST_DAY)
        before = digests(file, "schedule.lag_days=15")
    in_sqlite(tmp_path, "update sales set sold = 1")
    assert digests(file, "schedule.lag_days=15")[days_ago(4)] != before[days_ago(4)]


def test_a_draft_looks_back_for_labels_and_waits_as_long_as_they_take(tmp_path):
    sqlite_project(tmp_path, days=18)
    in_sqlite(
        tmp_path, f"update sales set sold = null where day > '{days_ago(9)}' and (rowid % 2 or day > '{days_ago(8)}')"
    )
    pipeline, draft = write_query_draft(QUERY, f"sqlite:///{tmp_path}/shop.db", str(LAST_DAY), "sold", tmp_path / "new")
    assert (draft.task, draft.last_day, load_config(pipeline).schedule.lag_days) == ("binary", days_ago(9), 10)
