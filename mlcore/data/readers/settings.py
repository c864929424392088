"""The settings that decide what is read from a file."""

from collections.abc import Mapping, Sequence
from typing import Any

from mlcore.config import Pipeline
from mlcore.config.data import Csv
from mlcore.data.columns.declared import MISSING_MARKERS, Column, columns_of, name_in_file
from mlcore.records.base import Record
from mlcore.runs.usercode import UserCode
from mlcore.tasks import task_class


class UserReader(Record):
    code: UserCode
    function: str
    digest: str


class ParseSettings(Record):
    """Everything that affects parsing and nothing else, so that its fingerprint can name a parsed partition."""

    revision: int = 2
    """Raise it when the same file and settings come to give other rows."""
    columns: list[Column]
    csv: Csv = Csv()
    header: list[str] | None = None
    """The names of a delimited file's columns, where it has none."""
    reader: UserReader | None = None
    refuses_bad_rows: bool = True
    keeps_unlabelled: bool = False
    label_markers: list[str] = []
    """What stands for a missing class label, in lower case."""
    weight: str | None = None
    group: str | None = None
    time_column: str | None = None
    timezone: str = "UTC"
    requires_time: bool = False
    adds_moments: bool = False
    by_hash: bool = False
    hash_key: str | None = None
    hash_version: int = 1
    keeps_source: bool = False
    """Also hand back every column as the file has it."""
    where: dict[str, list[str]] | None = None
    refuses_unusable: bool = False
    """Whether a row with a lost or broken image is a bad row, and not one with a missing value."""

    @property
    def names(self) -> list[str]:
        """The columns to look for."""
        others = [*filter(None, [self.hash_key]), *(self.where or {})]
        return list(dict.fromkeys([name_in_file(column.name) for column in self.columns] + others))

    @property
    def reads_every_column(self) -> bool:
        return self.keeps_source or (self.by_hash and not self.hash_key)


def parse_settings(config: Pipeline, code: Mapping[str, UserCode], more: Sequence[Column] = ()) -> ParseSettings:
    """How a run reads its files. `code` holds the plan's modules, by reference. `more` are read as well."""
    task = task_class(config.task)
    return ParseSettings(
        columns=[*columns_of(config), *more],
        keeps_unlabelled=task.has_windows,
        label_markers=[marker for marker in MISSING_MARKERS if task.means_no_label(config, marker)],
        weight=config.weight,
        group=config.group,
        time_column=config.data.time_column,
        timezone=config.schedule.timezone if config.data.time_column else "UTC",
        requires_time=task.has_windows or not config.data.dated,
        by_hash=config.splits_by_hash,
        hash_key=config.split.key,
        where=config.data.where,
        hash_version=config.split.hash_version or 1,
        **_file_settings(config, code),
    )


def prediction_settings(config: Pipeline, columns: list[Column]) -> ParseSettings:
    """How files are read for a model that takes `columns`."""
    return ParseSettings(columns=columns, keeps_source=True, refuses_unusable=True, **_file_settings(config, {}))


def _file_settings(config: Pipeline, code: Mapping[str, UserCode]) -> dict[str, Any]:
    data = config.data
    reader = None
    if data.reader:
        reference, _, function = data.reader.rpartition(":")
        module = code.get(reference) or UserCode.capture(reference)
        # Without its folder, so that moving the project parses nothing again.
        module = module.model_copy(update={"reference": module.reference.rpartition("/")[2]})
        reader = UserReader(code=module, function=function, digest=module.digest())
    return {"csv": data.csv, "header": data.columns, "reader": reader, "refuses_bad_rows": data.max_bad_rows == 0}
