"""Stored pages follow the registry: the reports of real runs, and the model cards."""

import datetime as dt
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import mlcore
from mlcore.config.loading import with_overrides
from mlcore.pipeline.commands.gc import collect
from mlcore.pipeline.commands.intervene import pin, rollback, undo_rollback
from mlcore.pipeline.stages.plan import plan
from mlcore.pipeline.stages.runner import run_stage
from mlcore.pipeline.targets import TARGETS
from mlcore.storage.workspace import Workspace
from tests.pipelines import LAST_DAY, NEXT_DAY, sales
from tests.registry.targets import pointer_target

OWNER = "<b>Pricing</b>"


def text(file):
    return " ".join(re.sub(r"(?s)<style.*?</style>|<[^>]+>", " ", Path(str(file)).read_text()).split())


@pytest.fixture(scope="module")
def two_nights(cached_project, tmp_path_factory):
    folder = tmp_path_factory.mktemp("nights")
    file = cached_project(folder, card={"owner": OWNER}, gate={"slices": ["colour"]})
    git = ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Start"], check=True)
    results = [mlcore.run(file, day, skip_gate=True) for day in (LAST_DAY, NEXT_DAY)]
    return folder, results, subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


@pytest.fixture
def store(two_nights, tmp_path):
    folder, results, _ = two_nights
    copy = shutil.copytree(folder, tmp_path / "copy")
    reports = [copy / Path(each.report_path).relative_to(folder) for each in results]
    return mlcore.load_config(copy / "pipeline.yaml"), [each.version for each in results], reports


def test_each_report_shows_the_present_status_apart_from_what_its_run_did(store):
    config, (first, second), reports = store
    assert f"Version {first} was live and has been replaced" in text(reports[0])
    assert f"Version {second} is live" in text(reports[1])

    rollback(config, reason="Prices are off", by="ana")
    assert f"Version {first} is live" in text(reports[0])
    withdrawn = text(reports[1])
    assert re.search(
        rf"Version {second} was withdrawn.* by ana on .* Prices are off\. This run made it live", withdrawn
    )
    assert "verdict good" not in reports[1].read_text()

    undo_rollback(config, reason="They were right")
    pin(config, reason="Sales week")
    assert f"Version {second} is live and pinned" in text(reports[1])


def test_the_report_of_a_run_that_fails_after_its_promotion_says_that_it_promoted(store, monkeypatch):
    config, _, _ = store
    monkeypatch.setitem(TARGETS, "pointer", pointer_target)
    (Workspace.of(config).home / "down").write_bytes(b"")
    run = plan(with_overrides(config, ["threshold=0.4"]), NEXT_DAY, skip_gate=True)
    with pytest.raises(mlcore.MlcoreError, match="No answer"):
        run_stage(run, "publish")
    assert f"The run made version {mlcore.versions(config)[0]['version']} live before it stopped" in text(run.report)


def test_a_card_outlives_retention_and_holds_no_row(store, two_nights):
    config, (_, second), reports = store
    rollback(config, reason="Prices are off", by="ana")
    collect(config, now=dt.datetime.now(dt.UTC) + dt.timedelta(days=1000))
    assert not reports[1].exists()

    page = Workspace.of(config).cards / f"{second}.html"
    card = text(page)
    for expected in (
        "&lt;b&gt;Pricing",
        two_nights[2],
        "green",
        "Feature importance",
        "Withdrawn by ana. Prices are off",
        "Removed",
    ):
        assert expected in card
    stored = card + (page.parent / f"{second}.json").read_bytes().decode()
    numbers = set(re.findall(r"\d+\.\d+", stored))
    assert not numbers & {str(size) for day in (LAST_DAY, NEXT_DAY) for size in sales(day)["size"]}
