"""Writes docker/.env with new secrets, for compose.yaml. An existing file is kept, since the database depends on it."""

import base64
import os
import secrets
import sys
from pathlib import Path


def main() -> None:
    file = Path(__file__).with_name(".env")
    names = ("ADMIN_PASSWORD", "POSTGRES_PASSWORD", "REDIS_PASSWORD", "JWT_SECRET", "API_SECRET", "SERVE_TOKEN")
    values = {
        **{name: secrets.token_hex(32) for name in names},
        "FERNET_KEY": base64.urlsafe_b64encode(secrets.token_bytes(32)).decode(),
        # Whoever owns the DAG folder, in which the store is kept. For root, the image's own user.
        "MLCORE_UID": os.getuid() or 50000,
    }
    try:
        file.touch(mode=0o600, exist_ok=False)
    except FileExistsError:
        sys.exit(f"{file} exists. To start anew, run `docker compose down --volumes` and remove it.")
    file.write_text("".join(f"{name}={value}\n" for name, value in values.items()))
    print(f"Wrote {file}. Log in as admin, with its ADMIN_PASSWORD.")


if __name__ == "__main__":
    main()
