"""Google's storage client: its credentials, its retries and its errors. Importing this module loads none of it."""

import functools
import json
import os
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mlcore.errors import ConfigError
from mlcore.storage.bucket import TRANSIENT_STATUSES, Refusal
from mlcore.storage.credentials import variable

EMULATOR = "STORAGE_EMULATOR_HOST"
KEY = "MLCORE_GCS_KEY"
IMPERSONATE = "MLCORE_GCS_IMPERSONATE"
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]

# The older library line needs Python 3.11, so Google's advice to upgrade Python is one that its users cannot take.
warnings.filterwarnings("ignore", "You are using a Python version", FutureWarning, r"google\.")


def connection_variables(extra: Mapping[str, Any]) -> dict[str, str]:
    """Environment variables that give a process the credentials in the extras of an Airflow Google connection."""
    fields = {name.removeprefix("extra__google_cloud_platform__"): value for name, value in extra.items() if value}
    if unread := sorted(fields.keys() & {"key_secret_name", "credential_config_file"}):
        raise ConfigError(
            f"The connection uses {unread[0]}, which mlcore does not read. "
            "Use keyfile_dict or key_path, or set GOOGLE_APPLICATION_CREDENTIALS on the workers."
        )
    key = fields.get("keyfile_dict") or fields.get("key_path")
    chain = fields.get("impersonation_chain")
    variables = {
        KEY: json.dumps(key) if isinstance(key, dict) else key,
        IMPERSONATE: ",".join(chain) if isinstance(chain, list) else chain,
    }
    return {name: value for name, value in variables.items() if value}


def client() -> Any:
    return _client(os.getpid(), variable(EMULATOR), variable(KEY), variable(IMPERSONATE))


def current_credentials() -> Any:
    """The store's credentials, for Google's other services."""
    return load_credentials(variable(KEY), variable(IMPERSONATE))


@functools.lru_cache(maxsize=8)
def _client(pid: int, emulator: str | None, key: str | None, impersonate: str | None) -> Any:
    """One for each process, because a forked child must not share its parent's connections."""
    from google.auth.credentials import AnonymousCredentials
    from google.cloud import storage

    if emulator:
        endpoint = emulator if "://" in emulator else f"http://{emulator}"
        return storage.Client(None, AnonymousCredentials(), client_options={"api_endpoint": endpoint})
    return storage.Client(None, load_credentials(key, impersonate))


def load_credentials(key: str | None, impersonate: str | None = None) -> Any:
    """`key` is a service account key's path or JSON text. Without one, the default credentials are used."""
    import google.auth
    from google.auth import impersonated_credentials
    from google.auth.exceptions import DefaultCredentialsError
    from google.oauth2 import service_account

    if key:
        try:
            text = key if key.lstrip().startswith("{") else Path(key).read_text()
            credentials = service_account.Credentials.from_service_account_info(json.loads(text), scopes=_SCOPES)
        except (OSError, ValueError, AttributeError) as error:
            # The error's own text may quote the key.
            raise ConfigError(
                f"The Google key in the Airflow connection or in {KEY} is unusable ({type(error).__name__}). "
                "Give the path or the JSON text of a service account key."
            ) from None
    else:
        try:
            credentials, _ = google.auth.default(scopes=_SCOPES)
        except DefaultCredentialsError:
            raise ConfigError(
                "Google Cloud needs credentials, and none were found. Run `gcloud auth "
                "application-default login`, set GOOGLE_APPLICATION_CREDENTIALS, or name an Airflow connection."
            ) from None
    if not impersonate:
        return credentials
    *delegates, target = (account.strip() for account in impersonate.split(","))
    return impersonated_credentials.Credentials(credentials, target, _SCOPES, delegates=delegates)


def refusal_of(error: BaseException) -> Refusal | None:
    from google.api_core.exceptions import GoogleAPICallError
    from google.auth.exceptions import GoogleAuthError

    if isinstance(error, _transfer_errors()):
        return Refusal(None, is_transient=True)
    if not isinstance(error, GoogleAPICallError | GoogleAuthError):
        return None
    status = getattr(error, "code", None)
    damaged = status == 400 and "crc32c" in str(error).lower()
    return Refusal(status, status in TRANSIENT_STATUSES or damaged or is_login_outage(error))


def is_login_outage(error: BaseException) -> bool:
    """Whether a token could not be had because its service is down, which google-auth reports like a refusal."""
    from google.auth.exceptions import RefreshError, TransportError

    if not isinstance(error, RefreshError):
        return False
    # The metadata server's outage is only the cause, and that of impersonation only the quoted reply.
    quoted = re.search(r'"code": (\d+)', str(error))
    wrapped = isinstance(error.__cause__, TransportError)
    return error.retryable or wrapped or (quoted is not None and int(quoted[1]) in TRANSIENT_STATUSES)


@functools.cache
def _transfer_errors() -> tuple[type[Exception], ...]:
    import http.client

    import requests
    import urllib3
    from google.auth.exceptions import TransportError

    try:
        from google.cloud.storage.exceptions import DataCorruption
    except ImportError:
        from google.resumable_media import DataCorruption
    network = (requests.RequestException, urllib3.exceptions.HTTPError, http.client.HTTPException, ConnectionError)
    return (*network, TransportError, DataCorruption)
