import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from airflow.providers_manager import ProvidersManager

from mlcore.errors import ConfigError
from mlcore_airflow import TrainOperator, live_model, retraining_dag
from tests.airflow_provider.projects import SCRIPT, change

EXAMPLES = Path(__file__).parents[2] / "dags"
PARSE = """
import json, sys
from airflow.dag_processing.dagbag import DagBag
from airflow.serialization.serialized_objects import DagSerialization

examples, effects = sys.argv[1], []

def watch(event, arguments):
    is_write = event == "os.mkdir" or (event == "open" and set(str(arguments[1])) & set("wax+"))
    if event == "socket.connect" or (is_write and str(arguments[0]).startswith(examples)):
        effects.append([event, str(arguments[0])])

sys.addaudithook(watch)
before = set(sys.modules)
bag = DagBag(examples)
for dag in bag.dags.values():
    DagSerialization.from_dict(DagSerialization.to_dict(dag))
heavy = {"tensorflow", "keras", "apache_beam", "numpy", "pyarrow", "typer", "matplotlib", "scipy"}
loaded = sorted(heavy & (set(sys.modules) - before) | {"tensorflow", "apache_beam"} & before)
print(json.dumps({"dags": list(bag.dags), "errors": bag.import_errors, "heavy": loaded, "effects": effects}))
"""


def order(dag):
    return [task.task_id for task in dag.topological_sort()]


def test_parsing_the_examples_imports_nothing_heavy_and_writes_nothing():
    done = subprocess.run([sys.executable, "-B", "-c", PARSE, EXAMPLES], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    parsed = json.loads(done.stdout.splitlines()[-1])
    assert {"flights", "score_flights"} <= set(parsed.pop("dags"))
    assert parsed == {"errors": {}, "heavy": [], "effects": []}


def test_tasks_are_named_for_their_stages(untrained):
    dag = retraining_dag(untrained)
    stages = ["plan", "validate", "transform", "train", "select", "export", "evaluate", "refit", "publish"]
    in_line = [each for each in order(dag) if each != "monitor"]
    assert (dag.dag_id, in_line) == ("shop", ["wait_for_data", *stages, "retention"])
    assert dag.get_task("publish").outlets == [live_model("shop")]


def test_the_default_model_is_refitted_between_the_gate_and_approval_where_it_trains(untrained):
    change(untrained, gate={"approval": {}}, stages={"train": {"queue": "gpu"}})
    refit = retraining_dag(untrained).get_task("refit")
    assert (refit.upstream_task_ids, refit.downstream_task_ids, refit.queue) == ({"evaluate"}, {"approve"}, "gpu")


def test_a_lone_network_has_no_refit_task(untrained):
    change(untrained, model={"type": "network"})
    assert retraining_dag(untrained).get_task("publish").upstream_task_ids == {"evaluate"}


def test_tuning_and_approval_add_their_tasks(untrained):
    change(untrained, gate={"approval": {}}, tune={"trials": 2})
    dag = retraining_dag(untrained)
    assert dag.get_task("train").upstream_task_ids == {"tune"}
    assert dag.get_task("publish").upstream_task_ids == {"approve"}


def test_a_relative_path_starts_at_the_dag_file(untrained, monkeypatch):
    file = untrained.with_name("dag.py")
    file.write_text(
        "from mlcore_airflow import PlanOperator, retraining_dag\n"
        "dag = retraining_dag('pipeline.yaml')\n"
        "task = PlanOperator(config='pipeline.yaml')\n"
    )
    monkeypatch.chdir("/")
    defined = runpy.run_path(str(file))
    assert defined["dag"].get_task("plan").pipeline == defined["task"].pipeline
    assert defined["task"].mlcore_workspace == str(untrained.with_name(".mlcore") / "shop")


def test_other_keywords_go_to_the_dag(untrained):
    dag = retraining_dag(untrained, tags=["team"], max_active_runs=2, params={"own": 1}, default_args={"retries": 5})
    assert (dag.tags, dag.max_active_runs) == ({"team", "mlcore"}, 2)
    assert {"own", "date"} <= set(dag.params)
    assert {task.retries for task in dag.tasks} == {5}


def test_each_stage_goes_where_the_file_places_it(untrained):
    train = {"queue": "gpu", "executor": "CeleryExecutor", "executor_config": {"gpus": 1}}
    change(untrained, stages={"default": {"pool": "ml"}, "train": train})
    dag = retraining_dag(untrained, default_args={"queue": "usual"})
    assert {name: getattr(dag.get_task("train"), name) for name in train} == train
    assert {task.pool for task in dag.tasks} == {"ml"}
    assert dag.get_task("export").queue == "usual"
    assert TrainOperator(config=untrained, queue="by_hand").queue == "by_hand"


def test_a_pod_override_reaches_the_kubernetes_executor_as_a_pod(untrained):
    from airflow.providers.cncf.kubernetes.pod_generator import PodGenerator

    container = {"name": "base", "resources": {"limits": {"memory": "8Gi", "cpu": 2}}}
    specs = {"default": {"nodeSelector": {"pool": "ml"}}, "train": {"containers": [container]}}
    change(untrained, stages={name: {"executor_config": {"pod_override": {"spec": specs[name]}}} for name in specs})
    dag = retraining_dag(untrained)
    train, export = (PodGenerator.from_obj(dag.get_task(name).executor_config) for name in ("train", "export"))
    assert train.spec.containers[0].resources.limits == {"memory": "8Gi", "cpu": "2"}
    assert export.spec.node_selector == {"pool": "ml"}


def test_a_wrong_setting_fails_when_the_dag_is_parsed(untrained):
    change(untrained, schedule={"cron": "0 * * * *"})
    with pytest.raises(ConfigError, match=r"pipeline\.yaml.*schedule\.cron"):
        retraining_dag(untrained)


def test_the_documentation_tells_the_settings_with_names_as_code(untrained):
    change(untrained, gate={"min": {"auc": 0.7}}, schedule={"cron": None})
    dag = retraining_dag(untrained)
    assert "` auc ` must be at least 0.7" in dag.doc_md
    assert "Runs on demand" in dag.doc_md
    assert dag.doc_md.count(SCRIPT) == dag.doc_md.count(f"` {SCRIPT} `") == 2


def test_airflow_finds_the_provider():
    assert "mlcore_airflow.links.ReportLink" in ProvidersManager().extra_links_class_names
