"""The base of the tasks that start their work where the pipeline file places it, and follow its log."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from airflow.sdk import Context

from mlcore.pipeline import launchers
from mlcore.pipeline.stages import preloading
from mlcore.pipeline.stages.runner import Launch
from mlcore.runs.run import BaseRun
from mlcore_airflow.links import ReportLink, VertexJobLink
from mlcore_airflow.operators.base import PipelineOperator
from mlcore_airflow.pipelines import PipelineSource


class LaunchingOperator(PipelineOperator):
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
