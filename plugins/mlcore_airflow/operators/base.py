"""What every mlcore task has in common: its pipeline, its place, its credentials and the way it fails."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowException, AirflowFailException

from mlcore.errors import ConfigError, MlcoreError
from mlcore.pipeline import launchers
from mlcore.pipeline.stages import preloading
from mlcore.pipeline.stages.runner import Launch
from mlcore.runs.run import BaseRun
from mlcore.storage.credentials import credentials_from
from mlcore_airflow.credentials import database_variables, storage_credentials
from mlcore_airflow.links import ReportLink, VertexJobLink
from mlcore_airflow.pipelines import PipelineSource, load_pipeline

REASON_KEY = "mlcore_failure"
"""The XCom in which a task tells the Models page why it failed or waits. The store may be what failed."""
_PLACEMENT = {"pool", "queue", "executor", "executor_config"}


class PipelineOperator(BaseOperator):
    """A task of one pipeline.

    :param config: The pipeline file, relative to the DAG file's folder, or what `load_pipeline` returned.
    :param gcp_conn_id: The Airflow connection that holds the key for Cloud Storage. Default: Google's default
        credentials.
    :param aws_conn_id: The Airflow connection that holds the key and the endpoint for S3. Default: boto3's own.
    """

    step: ClassVar[str]
    """The default task id, and the name under `stages` in the pipeline file."""
    ui_color = "#dbeafe"

    def __init__(
        self, *, config: PipelineSource, gcp_conn_id: str | None = None, aws_conn_id: str | None = None, **kwargs: Any
    ) -> None:
        pipeline = load_pipeline(config)
        placement = pipeline.placement(self.step).model_dump(include=_PLACEMENT, exclude_none=True)
        if isinstance(pod := placement.get("executor_config", {}).get("pod_override"), dict):
            placement["executor_config"]["pod_override"] = as_pod(pod)
        super().__init__(**{"task_id": self.step, **placement, **kwargs})
        self.pipeline = pipeline
        self.gcp_conn_id = gcp_conn_id
        self.aws_conn_id = aws_conn_id
        self.on_failure_callback = [*self.on_failure_callback, _end_log_with_reason]

    @contextmanager
    def running(self) -> Iterator[Mapping[str, str]]:
        """Surrounds a task's work, and gives the environment that the processes it starts need to reach the store."""
        try:
            with storage_credentials(self.gcp_conn_id, self.aws_conn_id) as for_store:
                environment = {**for_store, **database_variables(self.pipeline)}
                with credentials_from(environment):
                    yield environment
        except MlcoreError as error:
            raise (AirflowException if error.retryable else AirflowFailException)(str(error)) from None

    def log_line(self, line: str) -> None:
        self.log.info("%s", line)


def _end_log_with_reason(context: Context) -> None:
    """Airflow ends a failed task's log with a traceback, and folds away what callbacks write after it."""
    log = context["task"].log
    log.info("::endgroup::")
    reason = str(context.get("exception") or "The task was stopped from outside.")
    log.error("%s", reason)
    context["ti"].xcom_push(REASON_KEY, reason.strip().rpartition("\n")[2])


def as_pod(fields: dict[str, Any]) -> Any:
    """The `pod_override` of a pipeline file as the `V1Pod` that KubernetesExecutor takes."""
    try:
        from airflow.providers.cncf.kubernetes.pod_generator import PodGenerator
    except ImportError:
        raise ConfigError(
            'executor_config.pod_override needs Airflow\'s Kubernetes provider: pip install ".[kubernetes]"'
        ) from None
    # The client requires the list, which an override of labels or of the node has no use for.
    spec = {"spec": {"containers": [], **fields["spec"]}} if isinstance(fields.get("spec"), dict) else {}
    try:
        return PodGenerator.deserialize_model_dict(_quantities_as_text(fields | spec))
    except (ValueError, TypeError) as error:
        raise ConfigError(f"executor_config.pod_override is no valid pod: {error}") from None


def _quantities_as_text(value: Any, key: str = "") -> Any:
    """A manifest may say `cpu: 2`, and the client may not."""
    if isinstance(value, dict) and key in ("limits", "requests"):
        return {name: str(amount) for name, amount in value.items()}
    if isinstance(value, dict):
        return {name: _quantities_as_text(item, name) for name, item in value.items()}
    return list(map(_quantities_as_text, value)) if isinstance(value, list) else value


class LaunchingOperator(PipelineOperator):
    """Starts its work where the pipeline file places it, and follows its log."""

    def __init__(self, *, config: PipelineSource, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        on_vertex = self.step != "plan" and self.pipeline.placement(self.step).launcher == "vertex"
        self.operator_extra_links = (ReportLink(), VertexJobLink()) if on_vertex else (ReportLink(),)
        self.job_url = ""
        self._job: launchers.Job | None = None

    @contextmanager
    def launching(self, context: Context) -> Iterator[Launch]:
        """Like `running`, and gives the function that launches with this task's credentials and log."""

        def show_link(url: str) -> None:
            # Airflow stores links when a task ends, and this one is wanted while the job runs.
            self.job_url = url
            context["ti"].xcom_push(VertexJobLink().xcom_key, url)

        def launch(run: BaseRun, name: str) -> None:
            settings = run.config.placement(name).launcher_settings
            self._task_instance, self._is_remote = context["ti"], settings.remote
            # CUDA does not survive a fork.
            shares = not (settings.remote or settings.wants_gpu) and os.environ.get(preloading.SCOPE) != ""
            env = {**environment, **({preloading.SCOPE: f"{self.dag_id}/{context['run_id']}"} if shares else {})}
            self._job = launchers.start(run, name, on_line=self.log_line, on_link=show_link, env=env)
            self._job.wait()

        with self.running() as environment:
            yield launch

    def on_kill(self) -> None:
        if self._job and self._is_remote and not self._was_called_off():
            self._job.detach()
        elif self._job:
            self._job.cancel()

    def _was_called_off(self) -> bool:
        """The same signal ends a task that someone cleared and a task whose worker is going away, as in an eviction.
        Only in the second case does Airflow still count the task as running."""
        task = self._task_instance
        try:
            runs = task.get_task_states(task.dag_id, task.map_index, [task.task_id], run_ids=[task.run_id])
        except Exception as error:
            self.log.warning("Airflow cannot say why the task was stopped: %s", error)
            return False
        return "running" not in runs.get(task.run_id, {}).values()
