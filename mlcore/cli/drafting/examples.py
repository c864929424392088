"""Copies an example, with its data moved in time to end on the day that a run defaults to.

An example is `NAME.yaml`, `NAME.py` and `data/NAME/`, with any files that the settings name beside them. ISO dates
are moved wherever they stand in the data's paths, and in the timestamp columns of its CSV files.
"""

import csv
import datetime as dt
import gzip
import io
import re
from pathlib import Path

from mlcore.cli.drafting.project import DAG_FILE, PIPELINE_FILE, write_project
from mlcore.config import Pipeline, load_config
from mlcore.data.columns.declared import columns_of
from mlcore.data.events.needs import config_of
from mlcore.errors import ConfigError
from mlcore.runs.usercode import UserCode

_PACKAGE = Path(__file__).parents[2]
EXAMPLES = _PACKAGE / "examples" if (_PACKAGE / "examples").is_dir() else _PACKAGE.parent / "dags"
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_CSV = (".csv", ".csv.gz")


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
    return write_project(Path(folder), files | _companions(config) | _sample_data(source, EXAMPLES / "data" / sample))


def _companions(config: Pipeline) -> dict[str, bytes]:
    functions = [function.rpartition(":")[0] for function in (config.data.reader, config.train.strategy) if function]
    paths = [config.validation.schema_file, *(feature.vocabulary for feature in config.features.values())]
    for module in filter(None, [config.module_file, *functions]):
        paths += [str(Path(module).parent / source) for source in UserCode.capture(module).sources]
    outside_data = (Path(path) for path in paths if path and not Path(path).is_relative_to(EXAMPLES / "data"))
    return {path.relative_to(EXAMPLES).as_posix(): path.read_bytes() for path in outside_data}


def _sample_data(config: Pipeline, folder: Path) -> dict[str, bytes]:
    files = {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
    times = {column.name for column in columns_of(config) if column.type == "timestamp"}
    tables = {name: _rows(name, content) for name, content in files.items() if times and name.endswith(_CSV)}
    dates = []
    if config.data.dated:
        dates = [date for name in files for date in _DATE.findall(name)]
    elif config.data.time_column:
        dates = [row[config.data.time_column][:10] for rows in tables.values() for row in rows]
    shift = config.schedule.default_date() - dt.date.fromisoformat(max(dates)) if dates else dt.timedelta()

    def moved(text: str) -> str:
        return _DATE.sub(lambda date: str(dt.date.fromisoformat(date[0]) + shift), text)

    for name, rows in tables.items():
        if shift and rows:
            files[name] = _saved(name, [row | {time: moved(row[time]) for time in times} for row in rows])
    return {f"data/{moved(name)}": content for name, content in files.items()}


def _rows(name: str, content: bytes) -> list[dict[str, str]]:
    text = (gzip.decompress(content) if name.endswith(".gz") else content).decode()
    return list(csv.DictReader(io.StringIO(text, newline="")))


def _saved(name: str, rows: list[dict[str, str]]) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    content = text.getvalue().encode()
    return gzip.compress(content, mtime=0) if name.endswith(".gz") else content
