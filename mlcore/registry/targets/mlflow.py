"""MLflow: a run for each version, a registered version for each that goes live, and an alias on the live one."""

import logging
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

from mlcore.config import Pipeline
from mlcore.config.publish import Mlflow
from mlcore.errors import ConfigError, MlcoreError
from mlcore.records.registry import Version
from mlcore.registry.log import Registry
from mlcore.registry.state import State
from mlcore.registry.targets.mlflow_package import packaged, training_settings
from mlcore.registry.targets.serving_folder import model_location
from mlcore.storage import Location

log = logging.getLogger(__name__)
_OWNER, _VERSION, _STATUS, _VERDICT = (f"mlcore.{tag}" for tag in ("registry", "version", "status", "evaluation"))
# The client would otherwise keep a rollback waiting for four minutes before it says that the server is down.
_CLIENT_DEFAULTS = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2", "MLFLOW_DISABLE_TELEMETRY": "true"}
# It would print links among the results of `--json`.
_CLIENT_DEFAULTS["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"
_REFUSALS = ("UNAUTHENTICATED", "CUSTOMER_UNAUTHORIZED", "PERMISSION_DENIED", "INVALID_PARAMETER_VALUE")


def is_used(config: Pipeline) -> bool:
    return config.publish.mlflow is not None


def align(config: Pipeline, registry: Registry) -> None:
    settings, state = config.publish.mlflow, registry.state()
    if settings is None or not state.history:
        return
    client = _client(settings)
    try:
        server = _Server(client, settings.model or config.name, settings.experiment or config.name, registry, state)
        if state.live:
            number = server.registered(state.versions[state.live])
            # An upload takes a while, and a rollback may have come meanwhile.
            if registry.state().live == state.live:
                client.set_registered_model_alias(server.model, settings.alias, number)
        server.update_the_rest()
    except MlcoreError:
        raise
    except Exception as error:  # Each kind of artifact store raises its own.
        problem = f"MLflow at {settings.tracking_uri} failed: {str(error).rstrip('.')}."
        if getattr(error, "error_code", None) in _REFUSALS:
            raise ConfigError(f"{problem} Check `publish.mlflow`, and the MLFLOW_TRACKING_ variables.") from error
        raise MlcoreError(problem) from error


def _client(settings: Mlflow) -> Any:
    for name, value in _CLIENT_DEFAULTS.items():
        os.environ.setdefault(name, value)
    try:
        from mlflow import MlflowClient
        from mlflow.exceptions import MlflowException
    except ImportError as error:
        raise ConfigError(
            f'publish.mlflow needs MLflow\'s client ({error}). Install it with `pip install ".[mlflow]"`.'
        ) from None
    try:
        return MlflowClient(settings.tracking_uri, settings.tracking_uri)
    except MlflowException as error:
        raise ConfigError(f"publish.mlflow.tracking_uri: {str(error).strip()}") from None


class _Server:
    """What MLflow holds of one registry. Everything there is tagged, so that a retry finds it and repeats nothing."""

    def __init__(self, client: Any, model: str, experiment: str, registry: Registry, state: State) -> None:
        self._client, self.model, self._workspace, self._state = client, model, registry.workspace, state
        self._claim_model()
        found = client.get_experiment_by_name(experiment)
        self._experiment = found.experiment_id if found else client.create_experiment(experiment)
        owner = state.registry_id
        runs = _pages(client.search_runs, experiment_ids=[self._experiment], filter_string=f"tags.`{_OWNER}`='{owner}'")
        self._runs = {int(run.data.tags[_VERSION]): run for run in runs}
        versions = _pages(client.search_model_versions, filter_string=f"name='{model}'")
        self._versions = [each for each in versions if each.tags.get(_OWNER) == owner]

    def registered(self, version: Version) -> str:
        """MLflow's number for the version."""
        for each in self._versions:
            if each.tags[_VERSION] == str(version.number):
                return each.version
        run = self._logged(version).info
        with packaged(self._folder(version), run.run_id) as package:
            self._client.log_artifacts(run.run_id, str(package), "model")
        created = self._client.create_model_version(
            self.model, f"{run.artifact_uri}/model", run.run_id, self._tags(version), description=version.reason
        )
        log.info("Version %d is version %s of %s in MLflow.", version.number, created.version, self.model)
        return created.version

    def update_the_rest(self) -> None:
        state = self._state
        for each in self._versions:
            number = int(each.tags[_VERSION])
            if number in state.versions and each.tags.get(_STATUS) != state.status(number):
                self._client.set_model_version_tag(self.model, each.version, _STATUS, state.status(number))
        for number, version in state.versions.items():
            if number in self._runs or number not in state.removed:
                self._logged(version)

    def _claim_model(self) -> None:
        """A trial under another `--root` must not move production's alias."""
        from mlflow.exceptions import MlflowException

        try:
            owner = self._client.get_registered_model(self.model).tags.get(_OWNER)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            self._client.create_registered_model(self.model)
            owner = None
        if owner is None:
            self._client.set_registered_model_tag(self.model, _OWNER, self._state.registry_id)
        elif owner != self._state.registry_id:
            raise ConfigError(
                f"The model {self.model} in MLflow follows another store. Give this one its own publish.mlflow.model. "
                f"If the other store is gone, delete the model's tag {_OWNER}."
            )

    def _logged(self, version: Version) -> Any:
        from mlflow.entities import Metric, Param, RunTag

        client, time = self._client, int(version.created.timestamp() * 1000)
        if version.number not in self._runs:
            self._runs[version.number] = client.create_run(
                self._experiment, time, self._tags(version), run_name=str(version.number)
            )
        run = self._runs[version.number]
        tags = {**self._tags(version), _VERDICT: version.outputs["evaluate"], "mlflow.note.content": version.reason}
        if run.info.status != "FINISHED" or not tags.items() <= run.data.tags.items():
            scores = [
                Metric(_key(name), value, time, 0) for name, value in version.metrics.items() if value is not None
            ]
            facts = {"date": version.date, "first_day": version.split.first_day, "base_model": version.base_model}
            settings = {} if run.data.params else facts | training_settings(self._folder(version))
            params = [Param(_key(name), str(value)) for name, value in settings.items() if value is not None]
            client.log_batch(run.info.run_id, scores, params, [RunTag(*pair) for pair in tags.items()])
            client.set_terminated(run.info.run_id, end_time=time)
            self._runs[version.number] = run = client.get_run(run.info.run_id)
        return run

    def _tags(self, version: Version) -> dict[str, str]:
        state = self._state
        return {_OWNER: state.registry_id, _VERSION: str(version.number), _STATUS: state.status(version.number)}

    def _folder(self, version: Version) -> Location:
        return model_location(self._workspace, version)


def _key(name: str) -> str:
    return re.sub(r"[^\w -]", "_", name)[:250]


def _pages(search: Callable[..., Any], **query: Any) -> Iterator[Any]:
    page = search(**query)
    yield from page
    while page.token:
        page = search(**query, page_token=page.token)
        yield from page
