"""The manual's examples hold: the tutorial is run, and every other block is checked against the product."""

import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer
import yaml

import mlcore
from mlcore.cli.app import app
from mlcore_airflow.cli import app as airflow_app
from scripts.reference import generated

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BASE = {
    "name": "flights",
    "task": "binary",
    "label": "late",
    "features": {"distance": "number"},
    "data": {"path": "data/{date}/*.csv"},
}


def blocks(page, language=r"\w*"):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
    return [text for kind, text in found if re.fullmatch(language, kind)]


def examples(language):
    return [
        pytest.param(text, id=f"{page.stem}-{n}") for page in PAGES for n, text in enumerate(blocks(page, language))
    ]


def test_the_tutorial_works_as_written(tmp_path):
    page = ROOT / "docs/quickstart.md"
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    script = "".join(blocks(page, "sh")) + f"python -c {shlex.quote(blocks(page, 'python')[0])}"
    done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    _, probability, reason, version = done.stdout.splitlines()[-1].split()
    assert 0 < float(probability) < 1
    assert reason in ("events", "amount")
    (auc,) = re.findall(rf"{version} +\d+ +kept +auc ([\d.]+)", done.stdout)
    assert float(auc) > 0.6


@pytest.mark.parametrize("text", examples("yaml"))
def test_each_yaml_example_is_valid_in_a_pipeline_file(text, tmp_path):
    shown = yaml.safe_load(text)
    settings = {**BASE, **shown, "data": {**BASE["data"], **shown.get("data", {})}}
    if {"query", "each"} & settings["data"].keys():
        del settings["data"]["path"]
    (tmp_path / "flights.yaml").write_text(yaml.safe_dump(BASE))
    if "forecast" in shown:
        settings["task"] = "forecast"
    (tmp_path / "pipeline.yaml").write_text(yaml.safe_dump(settings))
    assert mlcore.load_config(tmp_path / "pipeline.yaml").name == settings["name"]


@pytest.mark.parametrize("text", [each for each in examples("python") if not each.id.startswith("quickstart")])
def test_each_python_example_runs(text, tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path))
    (tmp_path / "flights.yaml").write_text(yaml.safe_dump(BASE))
    (tmp_path / "example.py").write_text(text)
    assert [name for name in runpy.run_path(str(tmp_path / "example.py")) if not name.startswith("__")]


def test_each_command_shown_is_one_that_the_product_parses():
    programs = {"mlcore": typer.main.get_command(app), "mlcore-airflow": typer.main.get_command(airflow_app)}
    lines = [line.strip("$& ") for page in PAGES for text in blocks(page) for line in text.splitlines()]
    lines = [re.sub(r"\$\(date .*?\)", "2024-03-01", line) for line in lines]
    commands = [
        shlex.split(re.sub(r"[\[\]]|\|\w+", "", line), comments=True) for line in lines if line.startswith("mlcore")
    ]
    assert len(commands) > 20
    for program, name, *arguments in commands:
        programs[program].commands[name].make_context(name, arguments)


def test_the_interface_page_lists_every_command_and_name():
    page = (ROOT / "docs/interface.md").read_text()
    for name in [*typer.main.get_command(app).commands, *mlcore.__all__, *mlcore.RunResult.model_fields]:
        assert re.search(rf"`(mlcore[ .])?{name}\b", page), name


def test_the_reference_and_the_schema_are_up_to_date():
    for file, text in generated().items():
        assert file.read_text(encoding="utf-8") == text, "Run `python scripts/reference.py`."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], anchor
