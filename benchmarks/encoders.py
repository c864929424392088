"""A pretrained text encoder on Banking77: `python -m benchmarks.encoders [VARIANT...]`.

Each is a whole `mlcore run` in a new process. They share a store, so only the first embeds. `few` and
`few_tuned` train on the first 15 texts of each class.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from benchmarks import workload
from mlcore.serving.predictor import load_model
from mlcore.storage import locate

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
VARIANTS: dict[str, dict[str, Any]] = {
    "frozen": {},
    "student": {"model.student": "true"},
    "tuned": {"features.text.fine_tune": 2},
    "few": {"data.path": "few.csv"},
    "few_tuned": {"data.path": "few.csv", "features.text.fine_tune": 2, "train.epochs": 4},
}
_TIMED_ROWS = 500


def measure(file: Path, overrides: dict[str, Any], texts: pd.DataFrame) -> str:
    folder = file.parent
    options = [word for key, value in overrides.items() for word in ("--set", f"{key}={value}")]
    # Each variant is the first version of its pipeline, with no baseline to score.
    for name in ("registry", "serving"):
        shutil.rmtree(folder / ".mlcore/banking" / name, ignore_errors=True)
    started = time.perf_counter()
    result = json.loads(
        subprocess.check_output([sys.executable, "-m", "mlcore", "run", file, "--json", *options], cwd=folder)
    )
    seconds, export = time.perf_counter() - started, locate(result["model_path"])
    model, rows = load_model(export), pa.Table.from_pandas(texts[["text"]].sample(_TIMED_ROWS, random_state=0))
    model.outputs(rows[:8])
    started = time.perf_counter()
    model.outputs(rows)
    speed, size = _TIMED_ROWS / (time.perf_counter() - started), sum(each.size for each in export.files())
    accuracy = result["metrics"]["accuracy"]
    return (
        f"accuracy {accuracy:.4f} in {seconds:.0f} s; the export has {size / 1e6:.1f} MB, {speed:,.0f} texts a second"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variants", nargs="*", help=f"any of {', '.join(VARIANTS)}; default: the first two")
    parser.add_argument("--encoder", default=ENCODER)
    parser.add_argument("--data", type=Path, default=workload.PUBLIC_DATA)
    arguments = parser.parse_args()
    data = arguments.data.resolve() / "banking77"
    settings = {
        "name": "banking",
        "task": "multiclass",
        "label": "category",
        "features": {"text": {"type": "text", "encoder": arguments.encoder}},
        "data": {"path": str(data / "train.csv"), "test_path": str(data / "test.csv")},
    }
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "pipeline.yaml")
        file.write_text(json.dumps(settings))
        pd.read_csv(data / "train.csv").groupby("category").head(15).to_csv(file.parent / "few.csv", index=False)
        for name in arguments.variants or ("frozen", "student"):
            print(f"{name}: {measure(file, VARIANTS[name], pd.read_csv(data / 'test.csv'))}", flush=True)


if __name__ == "__main__":
    main()
