"""BigQuery, through Google's client. Its URL reads `bigquery://PROJECT/DATASET?location=EU`, or only the project."""

import datetime as dt
import os
import re
from collections.abc import Generator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from mlcore.config.events import DATE
from mlcore.data.sources.databases.database import Database, Query
from mlcore.errors import ConfigError
from mlcore.storage import gcs_client

if TYPE_CHECKING:
    import pyarrow as pa

    from mlcore.data.sources.databases.writing import DayRows

_EMULATOR = "BIGQUERY_EMULATOR_HOST"
# Each stream holds a page in memory.
_STREAMS = 4


class BigQuery(Database):
    def _has_rows(self, query: Query) -> bool:
        return any(True for _ in self._rows(query, self._credentials(), max_results=1))

    def _tables(self, query: Query) -> Generator["pa.Table", None, None]:
        import pyarrow as pa
        from google.cloud import bigquery_storage

        credentials = self._credentials()
        rows = self._rows(query, credentials)
        yield pa.table([pa.nulls(0)] * len(rows.schema), [field.name for field in rows.schema])
        storage = None if os.environ.get(_EMULATOR) else bigquery_storage.BigQueryReadClient(credentials=credentials)
        for batch in rows.to_arrow_iterable(storage, max_stream_count=_STREAMS):
            yield pa.Table.from_batches([batch])

    def _write_day(self, rows: "DayRows") -> bool:
        """A load job replaces one partition, whole or not at all. It refuses a table that is divided otherwise."""
        from google.api_core.exceptions import NotFound
        from google.cloud import bigquery

        client, dataset = self._client(self._credentials()), rows.schema or self.url.database or ""
        if not re.fullmatch(r"([\w:-]+\.)?\w+\.[\w -]+", table := f"{dataset}.{rows.table}"):
            raise ConfigError(f"predict.output.table: BigQuery needs DATASET.TABLE, without signs; found {table!r}.")
        partition = f"{table}${rows.day:%Y%m%d}"
        with suppress(NotFound):
            rows.new_columns(field.name for field in client.get_table(table).schema)
            if not rows.replace and list(client.list_rows(partition, max_results=1)):
                return False
        job = bigquery.LoadJobConfig(
            source_format="PARQUET",
            write_disposition="WRITE_TRUNCATE",
            time_partitioning=bigquery.TimePartitioning(field=DATE),
            schema_update_options=["ALLOW_FIELD_ADDITION"],
        )
        with rows.file.open("rb") as file:
            client.load_table_from_file(file, partition, size=rows.file.stat().st_size, job_config=job).result()
        return True

    def _is_transient(self, error: BaseException) -> bool:
        from google.api_core.exceptions import RetryError, ServerError, TooManyRequests
        from google.auth.exceptions import TransportError

        transient = RetryError | ServerError | TooManyRequests | TransportError
        return isinstance(error, transient) or gcs_client.is_login_outage(error)

    def _client(self, credentials: Any) -> Any:
        from google.cloud import bigquery

        project = self.url.host or self._options.get("project")
        if not project:
            raise ConfigError("data.connection names no project. Write bigquery://PROJECT, or set the extra `project`.")
        return bigquery.Client(project, credentials, location=self._options.get("location"))

    def _rows(self, query: Query, credentials: Any, **options: Any) -> Any:
        from google.cloud import bigquery

        client = self._client(credentials)
        job = bigquery.QueryJobConfig(
            query_parameters=[
                bigquery.ScalarQueryParameter(name, "DATE" if isinstance(value, dt.date) else "STRING", value)
                for name, value in query.values.items()
            ],
            connection_properties=[bigquery.ConnectionProperty("time_zone", self.timezone)],
            default_dataset=f"{client.project}.{self.url.database}" if self.url.database else None,
        )
        return client.query_and_wait(query.written_with("@{}"), job_config=job, **options)

    @property
    def _options(self) -> dict[str, Any]:
        return {key.removeprefix("extra__google_cloud_platform__"): value for key, value in self.url.query.items()}

    def _credentials(self) -> Any:
        """The connection's key if it has one, else those of Cloud Storage."""
        from google.auth.credentials import AnonymousCredentials

        if os.environ.get(_EMULATOR):
            return AnonymousCredentials()
        named = gcs_client.connection_variables({"key_path": self._options.get("credentials_path"), **self._options})
        if not named:
            return gcs_client.current_credentials()
        chain = named.get(gcs_client.IMPERSONATE, "").strip("[]").replace('"', "")
        return gcs_client.load_credentials(named.get(gcs_client.KEY), chain)
