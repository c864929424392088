"""Copies an example, with its data moved in time to end on the day that a run defaults to.

An example is `NAME.yaml`, `NAME.py` and `data/NAME/`, with its `module_file` if it has one. ISO dates are moved
wherever they stand in the data's paths and in its CSV files.
"""

import datetime as dt
import gzip
import re
from pathlib import Path

from mlcore.cli.drafting.project import DAG_FILE, PIPELINE_FILE, write_project
from mlcore.config import Pipeline, load_config
from mlcore.data.events.needs import config_of
from mlcore.errors import ConfigError
from mlcore.runs.usercode import UserCode

_PACKAGE = Path(__file__).parents[2]
EXAMPLES = _PACKAGE / "examples" if (_PACKAGE / "examples").is_dir() else _PACKAGE.parent / "dags"
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def example_names() -> list[str]:
    return sorted(file.stem for file in EXAMPLES.glob("*.yaml") if file.with_suffix(".py").exists())


def write_example(name: str, folder: Path) -> Path:
    """Write a working project into `folder`, and return its pipeline file."""
    if name not in example_names():
        raise ConfigError(f"There is no example {name!r}. Choose one of: {', '.join(example_names())}.")
    config = load_config(EXAMPLES / f"{name}.yaml")
    # One example may use the data of another.
    source = config_of(config, config.data.each.events) if config.data.each else config
    sample = Path(source.data.origin).relative_to(EXAMPLES / "data").parts[0]

    def relocated(file: Path) -> bytes:
        text = file.read_text("utf-8").replace(f"{name}.yaml", PIPELINE_FILE)
        return re.sub(rf"\bdata/{re.escape(sample)}\b", "data", text).encode()

    files = {PIPELINE_FILE: relocated(EXAMPLES / f"{name}.yaml"), DAG_FILE: relocated(EXAMPLES / f"{name}.py")}
    if config.module_file:
        files |= {file: text.encode() for file, text in UserCode.capture(config.module_file).sources.items()}
    return write_project(Path(folder), files | _moved_data(source, EXAMPLES / "data" / sample))


def _moved_data(config: Pipeline, folder: Path) -> dict[str, bytes]:
    files = {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
    tables = {
        name: (gzip.decompress(content) if name.endswith(".gz") else content).decode()
        for name, content in files.items()
        if name.endswith((".csv", ".csv.gz"))
    }
    dates = _DATE.findall("\n".join(files if config.data.dated else tables.values())) if config.has_days else []
    shift = config.schedule.default_date() - dt.date.fromisoformat(max(dates)) if dates else dt.timedelta()

    def moved(text: str) -> str:
        return _DATE.sub(lambda date: str(dt.date.fromisoformat(date[0]) + shift), text)

    for name, text in tables.items():
        files[name] = gzip.compress(moved(text).encode(), mtime=0) if name.endswith(".gz") else moved(text).encode()
    return {f"data/{moved(name)}": content for name, content in files.items()}
