"""Lays an export out as an MLflow model, without loading it: publish runs where TensorFlow may not be."""

import hashlib
import json
import platform
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

import yaml

from mlcore.data.columns.category.spellings import known_values
from mlcore.records.model import SETTINGS_FILE, SPEC_FILE, InputSpec, ModelSpec
from mlcore.storage import Location
from mlcore.storage.fingerprints import library_line
from mlcore.tasks import task_of

_LOADER = Path(__file__).parents[2] / "serving/standalone"
_SAVED_MODEL = "saved_model"
# What `pandas.read_csv` takes for a missing value, even in a column of text.
_READ_AS_MISSING = re.compile(r"#?N/?A|n/a|<NA>|None|NULL|null|-?(NaN|nan)")
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,14}")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_OUTPUT_TYPES = {"string": "string", "int64": "long", "float": "float"}


@contextmanager
def packaged(export: Location, run_id: str) -> Iterator[Path]:
    """A temporary folder with the flavors `tensorflow` and `python_function`."""
    code = {file.name: file.read_bytes() for file in sorted(_LOADER.glob("*.py"))}
    # Python imports a name once, and one process may load models that different releases packaged.
    loader = f"mlcore_loader_{hashlib.sha256(b''.join(code.values())).hexdigest()[:8]}"
    spec = ModelSpec.read(export / SPEC_FILE)
    known = {
        each.name: known_values(each.profile, export / "assets") for each in spec.inputs if each.type == "category"
    }
    with tempfile.TemporaryDirectory(prefix="mlcore-") as name, export.fetched() as original:
        folder = Path(name)
        shutil.copytree(original, folder / _SAVED_MODEL)
        (folder / "code" / loader).mkdir(parents=True)
        for file, content in code.items():
            (folder / "code" / loader / file).write_bytes(content)
        (folder / "mlcore_package.json").write_text(json.dumps(_for_loader(spec, known)))
        (folder / "requirements.txt").write_text(f"mlflow>=2.19\npandas\n{_tensorflow()}\n")
        python = {"python": platform.python_version(), "dependencies": ["-r requirements.txt"]}
        (folder / "python_env.yaml").write_text(yaml.safe_dump({**python, "build_dependencies": ["pip"]}))
        flavors = {
            "tensorflow": {
                "saved_model_dir": _SAVED_MODEL,
                "model_type": "tf2-module",
            },
            "python_function": {
                "loader_module": f"{loader}.pyfunc",
                "code": "code",
                "data": _SAVED_MODEL,
                "python_version": python["python"],
                "env": {"virtualenv": "python_env.yaml"},
            },
        }
        described = {
            "artifact_path": "model",
            "run_id": run_id,
            "flavors": flavors,
            "signature": _signature(spec, known),
        }
        (folder / "MLmodel").write_text(yaml.safe_dump(described))
        yield folder


def _for_loader(spec: ModelSpec, known: dict[str, list[str]]) -> dict[str, Any]:
    label = spec.label
    return {
        "columns": {name: [each.output, each.position] for name, each in task_of(label).served_columns.items()},
        "classes": list(map(int, label.classes)) if label.numbered else label.classes,
        "read_as_missing": {name: list(filter(_READ_AS_MISSING.fullmatch, each)) for name, each in known.items()},
    }


def _signature(spec: ModelSpec, known: dict[str, list[str]]) -> dict[str, str]:
    """Unity Catalog needs one, and MLflow's server reads CSV by it."""
    inputs = [{"name": each.name, "type": _input_type(spec, each, known.get(each.name))} for each in spec.inputs]
    label, task = spec.label, task_of(spec.label)
    outputs: list[dict[str, Any]]
    if task.has_windows:
        shapes = {"prediction": label.shape} | (
            {"quantiles": [*label.shape, len(label.quantiles)]} if label.quantiles else {}
        )
        outputs = [
            {"name": name, "type": "tensor", "tensor-spec": {"dtype": "float32", "shape": [-1, *shape]}}
            for name, shape in shapes.items()
        ]
    else:
        outputs = [{"name": name, "type": _OUTPUT_TYPES[str(kind)]} for name, kind in task.column_types.items()]
    return {"inputs": json.dumps(inputs), "outputs": json.dumps(outputs)}


def _input_type(model: ModelSpec, spec: InputSpec, known: list[str] | None) -> str:
    """MLflow refuses integers for a `double`, and anything but text for a `string`. So a column is typed only where
    a guess would change its values, as from the code 02116 to 2116."""
    if spec.shape or spec.type not in ("image", "text", "category"):
        return "any"
    if spec.type != "category":
        return "binary" if spec.type == "image" else "string"
    if not known:
        return "any" if model.call and model.call.types.get(spec.name) == "INT" else "string"
    return "string" if any(_NUMBER.fullmatch(each) and not _WHOLE_NUMBER.fullmatch(each) for each in known) else "any"


def _tensorflow() -> str:
    try:
        return f"tensorflow=={library_line()}.*"
    except metadata.PackageNotFoundError:
        return "tensorflow"


def training_settings(export: Location) -> dict[str, Any]:
    file = export / SETTINGS_FILE
    return json.loads(file.read_bytes())["training"] if file.exists() else {}
