"""Amazon's S3 client: its credentials and its errors. Importing this module loads none of it."""

import functools
import os
import sys
from collections.abc import Mapping
from typing import Any

from mlcore.errors import ConfigError
from mlcore.storage.bucket import THREADS, TRANSIENT_STATUSES, Refusal
from mlcore.storage.credentials import variable

KEY_ID, SECRET, TOKEN = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"
PROFILE, REGION, ENDPOINT = "AWS_PROFILE", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL_S3"
_TRANSIENT_CODES = ("ConditionalRequestConflict", "RequestTimeout", "BadDigest")


def connection_variables(login: str | None, password: str | None, extra: Mapping[str, Any]) -> dict[str, str]:
    """Environment variables that give a process the credentials and the endpoint of an Airflow AWS connection."""
    if extra.get("role_arn"):
        raise ConfigError(
            "The connection uses role_arn, which mlcore does not read. Give the role to the workers, or name a "
            "profile that assumes it as profile_name."
        )
    endpoint = (extra.get("service_config") or {}).get("s3", {}).get("endpoint_url") or extra.get("endpoint_url")
    settings = {PROFILE: extra.get("profile_name"), REGION: extra.get("region_name"), ENDPOINT: endpoint}
    key = {
        KEY_ID: login or extra.get("aws_access_key_id"),
        SECRET: password or extra.get("aws_secret_access_key"),
        TOKEN: extra.get("aws_session_token"),
    }
    # Even the empty parts, so that nothing of the worker's own key is mixed in.
    whole_key = {name: value or "" for name, value in key.items()} if key[KEY_ID] or settings[PROFILE] else {}
    return {name: value for name, value in settings.items() if value} | whole_key


def client() -> Any:
    endpoint = variable(ENDPOINT) or variable("AWS_ENDPOINT_URL")
    return _client(os.getpid(), endpoint, *map(variable, (KEY_ID, SECRET, TOKEN, PROFILE, REGION)))


@functools.lru_cache(maxsize=8)
def _client(pid: int, endpoint: str | None, *identity: str | None) -> Any:
    """One for each process, because a forked child must not share its parent's connections."""
    try:
        import boto3
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError
    except ImportError:
        raise ConfigError('An s3:// address needs boto3. In mlcore\'s folder, run: pip install ".[s3]"') from None
    key_id, secret, token, profile, region = identity
    options = Config(retries={"total_max_attempts": 1}, max_pool_connections=2 * THREADS)
    try:
        session = boto3.Session(key_id, secret, token, region, profile_name=profile)
        return session.client("s3", endpoint_url=endpoint, config=options)
    except (BotoCoreError, ValueError) as error:
        raise ConfigError(f"The AWS settings in the Airflow connection or the environment are wrong: {error}") from None


def refusal_of(error: BaseException) -> Refusal | None:
    errors = sys.modules.get("botocore.exceptions")  # Absent if the error is that boto3 is not installed.
    if errors is None or not isinstance(error, errors.BotoCoreError | errors.ClientError):
        return None
    if isinstance(error, errors.NoCredentialsError):  # As a machine's role is while its metadata service is slow.
        return Refusal(401, is_transient=False)
    response = getattr(error, "response", None) or {}
    status, code = response.get("ResponseMetadata", {}).get("HTTPStatusCode"), response.get("Error", {}).get("Code")
    transfer = (
        errors.ConnectionError,
        errors.HTTPClientError,
        errors.IncompleteReadError,
        errors.FlexibleChecksumError,
    )
    is_transient = isinstance(error, transfer) or status in TRANSIENT_STATUSES or code in _TRANSIENT_CODES
    return Refusal(status, is_transient, lacks_bucket=code == "NoSuchBucket")
