"""The smallest target: a file that holds the live version's number."""

from mlcore.errors import MlcoreError


def is_used(config):
    return True


def align(config, registry):
    if (registry.workspace.home / "down").exists():
        raise MlcoreError("No answer.")
    (registry.workspace.home / "pointer").write_bytes(str(registry.state().live).encode())
