"""Snowflake, by a URL of snowflake-sqlalchemy or by a connection of Airflow's Snowflake provider."""

import base64
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlcore.data.sources.databases.database import Database
from mlcore.errors import ConfigError

if TYPE_CHECKING:
    from sqlalchemy import URL


class Snowflake(Database):
    def _login(self) -> tuple["URL", dict[str, Any]]:
        url = self.url
        options: dict[str, Any] = {key.removeprefix("extra__snowflake__"): value for key, value in url.query.items()}
        # Airflow keeps the account and the database in the extras, and the schema where a URL has the database.
        if options.keys() & {"account", "database"} and url.database and "/" not in url.database:
            options.setdefault("schema", url.database)
            url = url._replace(database=None)
        if "account" in options:
            account = ".".join(filter(None, [options["account"], options.pop("region", None)]))
            url = url.set(host=options.pop("host", account), port=int(options.pop("port", 0)) or None)
        session = json.loads(options.pop("session_parameters", "{}"))
        arguments: dict[str, Any] = {"session_parameters": session | {"TIMEZONE": self.timezone}}
        file, content = options.pop("private_key_file", None), options.pop("private_key_content", None)
        if file or content:
            arguments["private_key"] = _private_key(file, content, options.pop("private_key_file_pwd", url.password))
            url = url._replace(password=None)
        return url.set(query=options), arguments


def _private_key(file: str | None, content: str, passphrase: str | None) -> bytes:
    """As the driver takes it. Airflow holds a key as PEM, in base64 or not, and its passphrase as the password."""
    from cryptography.hazmat.primitives import serialization

    try:
        pem = Path(file).read_bytes() if file else content.encode()
        pem = pem if b"-----BEGIN" in pem else base64.b64decode(pem)
        key = serialization.load_pem_private_key(pem, passphrase.encode() if passphrase else None)
    except (OSError, ValueError, TypeError) as error:
        raise ConfigError(
            f"data.connection: its private key is unusable ({type(error).__name__}). Give a PEM key as "
            "private_key_file or private_key_content, and its passphrase, if it has one, as the password."
        ) from None
    return key.private_bytes(
        serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
