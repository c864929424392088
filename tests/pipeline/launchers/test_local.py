import subprocess
import sys

import pytest

from mlcore.config import load_config
from mlcore.errors import DataError, MlcoreError
from mlcore.pipeline import launchers
from mlcore.records.run import Failure

OLD_FAILURE = Failure(stage="train", error="DataError", message="old", retryable=False, exit_status=3)


def test_a_stage_runs_in_the_interpreter_that_the_settings_name(planned, interpreter):
    run, lines = planned({"stages.default.python": interpreter('echo "$@"; echo "$SECRET"')}), []
    launchers.start(run, "train", on_line=lines.append, env={"SECRET": "passed"}).wait()
    assert lines == [f"-m mlcore.pipeline.stages train --plan {run.folder}", "passed"]


def test_the_stages_own_error_is_raised(planned, pipeline_file):
    (pipeline_file.parent / "train.csv").write_text("x,y\n1,0\n2,1\n")
    with pytest.raises(DataError, match="kind") as failure:
        launchers.start(planned(), "validate", on_line=print).wait()
    assert (failure.value.retryable, failure.value.exit_status) == (False, 3)


@pytest.mark.parametrize(
    ("script", "words"), [("kill -9 $$", "killed by SIGKILL"), ("echo No module; exit 1", "status 1.*No module")]
)
def test_a_death_without_an_error_can_be_retried_whatever_an_earlier_try_stored(planned, interpreter, script, words):
    run = planned({"stages.train.python": interpreter(script)})
    OLD_FAILURE.write(run.folder / "failure.json")
    with pytest.raises(MlcoreError, match=words) as failure:
        launchers.start(run, "train", on_line=print).wait()
    assert failure.value.retryable


def test_a_cancelled_stage_fails_even_if_it_exits_cleanly(planned, interpreter):
    run = planned({"stages.train.python": interpreter("trap 'exit 0' TERM; echo up; while :; do sleep 0.1; done")})
    job = launchers.start(run, "train", on_line=lambda _: job.cancel())
    with pytest.raises(MlcoreError, match="cancelled"):
        job.wait()


@pytest.mark.parametrize(
    ("overrides", "tf_config", "elsewhere"),
    [
        ({}, "", []),
        ({"stages.default.queue": "gpu"}, "", []),
        ({"stages.default.python": "python3"}, "", ["validate", "train"]),
        ({"train.workers": 2}, "", ["train"]),
        ({"train.workers": 2, "stages.train.python": "python3"}, '{"cluster": {}}', []),
    ],
)
def test_only_a_stage_with_a_place_of_its_own_is_launched(pipeline_file, monkeypatch, overrides, tf_config, elsewhere):
    monkeypatch.setenv("TF_CONFIG", tf_config)
    config = load_config(pipeline_file, overrides)
    assert [stage for stage in ("validate", "train") if launchers.runs_elsewhere(config, stage)] == elsewhere


def test_launching_needs_none_of_the_libraries_that_stages_do():
    listing = "import sys, mlcore.pipeline.launchers; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", listing], check=True, capture_output=True, text=True).stdout.split()
    assert not {"tensorflow", "apache_beam", "numpy", "pyarrow", "airflow", "google.cloud.aiplatform_v1"} & {*loaded}
