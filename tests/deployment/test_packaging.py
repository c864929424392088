import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

CHECKOUT = Path(__file__).resolve().parents[2]
unsupported = runpy.run_path(str(CHECKOUT / "scripts/make_venv.py"))["unsupported"]


@pytest.mark.parametrize(
    ("system", "machine", "python", "glibc", "words"),
    [
        ("Linux", "x86_64", (3, 11), (2, 35), None),
        ("Linux", "x86_64", (3, 13), (2, 39), None),
        ("Darwin", "arm64", (3, 12), None, None),
        ("Linux", "x86_64", (3, 12), (2, 36), "glibc 2.39 and this system has 2.36"),
        ("Linux", "x86_64", (3, 10), (2, 35), "not 3.10"),
        ("Linux", "x86_64", (3, 14), (2, 41), "not 3.14"),
        ("Darwin", "arm64", (3, 11), None, "PYTHON=python3.13"),
        ("Linux", "aarch64", (3, 11), (2, 36), "Linux on aarch64"),
        ("Linux", "x86_64", (3, 11), None, "with glibc"),
    ],
)
def test_an_unsupported_machine_is_told_what_to_do(system, machine, python, glibc, words):
    problem = unsupported(system, machine, python, glibc)
    assert words in problem if words else problem is None


def test_a_missing_compiler_is_named_before_anything_is_installed(tmp_path):
    command = [sys.executable, CHECKOUT / "scripts/make_venv.py", tmp_path / "venv"]
    ended = subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert ended.returncode == 1
    assert "C++ compiler" in ended.stderr
    assert not (tmp_path / "venv").exists()


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13"])
def test_the_pins_meet_every_requirement(python):
    def applying(lines):
        requirements = map(Requirement, lines)
        return [each for each in requirements if not each.marker or each.marker.evaluate({"python_version": python})]

    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    pins = applying((CHECKOUT / "constraints.txt").read_text().splitlines()[1:])
    versions = {pin.name: str(pin.specifier).removeprefix("==") for pin in pins}
    for group in (project["dependencies"], *project["optional-dependencies"].values()):
        for wanted in (each for each in applying(group) if each.name != project["name"]):
            assert versions[canonicalize_name(wanted.name)] in wanted.specifier, wanted


def test_the_compose_file_publishes_ports_on_loopback_only():
    services = yaml.safe_load((CHECKOUT / "docker/compose.yaml").read_text())["services"]
    assert {port.split(":")[0] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}


def test_the_compose_file_builds_on_apple_silicon_and_lets_a_training_take_weeks():
    worker = yaml.safe_load((CHECKOUT / "docker/compose.yaml").read_text())["services"]["worker"]
    assert worker["platform"] == "linux/amd64"
    assert int(worker["environment"]["AIRFLOW__CELERY_BROKER_TRANSPORT_OPTIONS__VISIBILITY_TIMEOUT"]) > 14 * 86400


@pytest.mark.parametrize("file", ["docker/compose.yaml", "docs/deployment.md"])
def test_tf_serving_gives_up_on_a_broken_version_within_minutes_and_loads_on_threads(file):
    flags = {name: int(value) for name, value in re.findall(r"--(\w*load\w+)=(\d+)", (CHECKOUT / file).read_text())}
    assert flags["max_num_load_retries"] * flags["load_retry_interval_micros"] == 300e6
    assert flags["num_load_threads"] > 1


def test_the_manual_asks_for_both_gpus_of_a_machine_that_has_two():
    [settings] = re.findall(r"train: (\{.*g2-standard-24.*)", (CHECKOUT / "docs/managed-airflow.md").read_text())
    assert yaml.safe_load(settings)["accelerator_count"] == 2
