"""An environment as a managed Airflow has it: mlcore without its dependencies."""

import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
UV = [sys.executable, "-m", "uv", "--quiet"]


def add_to(python, *requirements):
    install = [*UV, "pip", "install", "--python", python, "--compile-bytecode", "--constraint", "constraints.txt"]
    subprocess.run([*install, *requirements], cwd=CHECKOUT, check=True)


def airflow_alone(folder, *requirements):
    """Its interpreter."""
    python = folder / "venv/bin/python"
    subprocess.run([*UV, "venv", "--python", sys.executable, folder / "venv"], check=True)
    subprocess.run([sys.executable, "scripts/light_wheel.py", folder / "dist"], cwd=CHECKOUT, check=True)
    add_to(python, *requirements, *(folder / "dist").glob("*.whl"))
    installed = {each.name for each in (folder / "venv").glob("lib/*/site-packages/*")}
    assert "mlcore_airflow" in installed
    assert not installed & {"tensorflow", "apache_beam", "numpy", "pyarrow"}
    return python
