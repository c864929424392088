"""Takes the keys for buckets from Airflow connections."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from airflow.sdk import Connection
from airflow.sdk.exceptions import AirflowNotFoundException
from airflow.sdk.log import mask_secret

from mlcore.config import Pipeline
from mlcore.config.query import is_url
from mlcore.data.sources.connections import connections_of
from mlcore.errors import ConfigError
from mlcore.storage import gcs_client, s3
from mlcore.storage.credentials import credentials_from


@contextmanager
def storage_credentials(gcp_conn_id: str | None, aws_conn_id: str | None) -> Iterator[Mapping[str, str]]:
    """Use the connections within the block. Gives the environment variables with which another process can too."""
    variables: dict[str, str] = {}
    if gcp_conn_id:
        variables |= gcs_client.connection_variables(_connection("gcp_conn_id", gcp_conn_id).extra_dejson)
    if aws_conn_id:
        aws = _connection("aws_conn_id", aws_conn_id)
        variables |= s3.connection_variables(aws.login, aws.password, aws.extra_dejson)
    for secret in filter(None, map(variables.get, (gcs_client.KEY, s3.SECRET, s3.TOKEN))):
        mask_secret(secret)
    with credentials_from(variables):
        yield variables


def database_variables(pipeline: Pipeline) -> dict[str, str]:
    """The environment variables through which this task and its stages reach the pipeline's databases."""
    variables = {
        name: given if is_url(given) else _connection(_setting_of(pipeline, given), given).as_json()
        for name, given in connections_of(pipeline).items()
    }
    for definition in variables.values():
        mask_secret(definition)
    return variables


def _setting_of(pipeline: Pipeline, connection: str) -> str:
    feeds = {"data": pipeline.data, **{f"events.{name}": log for name, log in pipeline.events.items()}}
    return next((key for key, feed in feeds.items() if feed.connection == connection), "predict.output") + ".connection"


def _connection(argument: str, conn_id: str) -> Connection:
    try:
        return Connection.get(conn_id)
    except AirflowNotFoundException:
        raise ConfigError(f"{argument}: Airflow has no connection {conn_id!r}. Add it under Admin.") from None
