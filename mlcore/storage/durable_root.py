"""Refuses a root that the next deployment of the DAG files would leave behind or overwrite."""

import re
from pathlib import Path

from mlcore.errors import ConfigError

_COMMIT = "[0-9a-f]{40}(?:[0-9a-f]{24})?"
_REPLACED = {
    rf".*/(?:versions/{_COMMIT}|tracking_repo)": "the checkout of a DAG bundle",
    rf".*/(?:\.worktrees/|rev-){_COMMIT}": "a checkout of git-sync",
    "/home/airflow/gcs/(?:dags|plugins)": "a folder that Cloud Composer copies from its bucket",
}


def require_durable_root(root: str, bundle: Path | None = None) -> None:
    """`bundle` is the folder of the running task's DAG bundle, if Airflow replaces that folder."""
    if "://" in root:
        return
    # git-sync is reached through a link whose name stays the same.
    path = Path(root).resolve()
    for folder in (path, *path.parents):
        if kind := "a DAG bundle" if bundle and folder == bundle.resolve() else _replaced_kind(folder):
            raise ConfigError(
                f"root: {root} lies in {folder}, {kind}. The next deployment would lose every version, and the next "
                "model would go live unchecked. Set `root` in the pipeline file to a bucket, or to a lasting folder "
                "that all workers share, such as `root: ${ML_ROOT}`. Copy what is stored so far there to keep it."
            )


def _replaced_kind(folder: Path) -> str | None:
    if re.fullmatch(_COMMIT, folder.name) and (folder / ".git").exists():
        return "the checkout of one commit"
    return next((kind for pattern, kind in _REPLACED.items() if re.fullmatch(pattern, str(folder))), None)
