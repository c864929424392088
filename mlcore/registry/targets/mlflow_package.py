"""Lays an export out as an MLflow model, without loading it: publish runs where TensorFlow may not be."""

import hashlib
import json
import platform
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

import yaml

from mlcore.records.model import SETTINGS_FILE
from mlcore.storage import Location
from mlcore.storage.fingerprints import library_line

_LOADER = Path(__file__).with_name("mlflow_loader.py")
_SAVED_MODEL = "saved_model"


@contextmanager
def packaged(export: Location, run_id: str) -> Iterator[Path]:
    """A temporary folder with the flavors `tensorflow` and `python_function`."""
    code = _LOADER.read_bytes()
    # Python imports a name once, and one process may load models that different releases packaged.
    loader = f"mlcore_loader_{hashlib.sha256(code).hexdigest()[:8]}"
    with tempfile.TemporaryDirectory(prefix="mlcore-") as name, export.fetched() as original:
        folder = Path(name)
        shutil.copytree(original, folder / _SAVED_MODEL)
        (folder / "code").mkdir()
        (folder / f"code/{loader}.py").write_bytes(code)
        (folder / "requirements.txt").write_text(f"pandas\n{_tensorflow()}\n")
        python = {"python": platform.python_version(), "dependencies": ["-r requirements.txt"]}
        (folder / "python_env.yaml").write_text(yaml.safe_dump({**python, "build_dependencies": ["pip"]}))
        flavors = {
            "tensorflow": {
                "saved_model_dir": _SAVED_MODEL,
                "model_type": "tf2-module",
            },
            "python_function": {
                "loader_module": loader,
                "code": "code",
                "data": _SAVED_MODEL,
                "python_version": python["python"],
                "env": {"virtualenv": "python_env.yaml"},
            },
        }
        described = {"artifact_path": "model", "run_id": run_id, "flavors": flavors}
        (folder / "MLmodel").write_text(yaml.safe_dump(described))
        yield folder


def _tensorflow() -> str:
    try:
        return f"tensorflow=={library_line()}.*"
    except metadata.PackageNotFoundError:
        return "tensorflow"


def training_settings(export: Location) -> dict[str, Any]:
    file = export / SETTINGS_FILE
    return json.loads(file.read_bytes())["training"] if file.exists() else {}
