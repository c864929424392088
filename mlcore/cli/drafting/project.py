"""Writes a new project's files, and never over one that is there."""

from collections.abc import Mapping
from pathlib import Path

from mlcore.errors import ConfigError
from mlcore.storage import locate

PIPELINE_FILE = "pipeline.yaml"
DAG_FILE = "dag.py"
_IGNORE_FILES = {".gitignore": b".mlcore/\n.airflow/\n", ".airflowignore": b".mlcore\n.airflow\ndata\n"}
_DAG = f'''"""Retrains the model that {PIPELINE_FILE} describes, in Airflow."""

from mlcore_airflow import retraining_dag

dag = retraining_dag("{PIPELINE_FILE}")
'''


def write_pipeline(folder: Path, lines: list[str]) -> Path:
    return write_project(folder, {PIPELINE_FILE: "\n".join([*lines, ""]).encode(), DAG_FILE: _DAG.encode()})


def write_project(folder: Path, files: Mapping[str, bytes]) -> Path:
    """Returns the pipeline file."""
    if folder.exists() and not folder.is_dir():
        raise ConfigError(f"{folder} is a file. Name a folder for the project.")
    if taken := next((folder / name for name in files if (folder / name).exists()), None):
        raise ConfigError(f"{taken} exists, and nothing is overwritten. Choose another folder, or remove it.")
    for name, content in {**_IGNORE_FILES, **files}.items():
        if not (folder / name).exists():
            locate(folder.absolute() / name).write_bytes(content)
    return folder / PIPELINE_FILE
