"""Recognises daily partitions in the paths of a user's files."""

import datetime as dt
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from mlcore.config.data import DATE_PLACEHOLDER, Csv
from mlcore.config.messages import explain
from mlcore.data.readers.paths import Finder, folder_columns, partition_values
from mlcore.errors import ConfigError, MissingDataError
from mlcore.records.data import SourceFile
from mlcore.storage import Entry

FEWEST_DAYS = 7
"""With fewer, holding out the newest days would leave too little to train on."""
_DATES = [
    re.compile(r"(?<!\d)(?:19|20)\d\d(?P<first>[-_./]?)[01]\d(?P<second>(?P=first))[0-3]\d(?!\d)"),
    re.compile(r"(?<==)(?:19|20)\d\d(?P<first>/[a-z]+=)\d\d?(?P<second>/[a-z]+=)\d\d?(?!\d)"),
]


@dataclass(frozen=True)
class Layout:
    pattern: str
    files: list[Entry]
    last_day: dt.date | None = None
    csv: Csv = field(default_factory=Csv)
    lag_days: int = 1
    """More than 1 if the days after `last_day` have rows, but no labels yet."""

    def folder_columns(self, file: SourceFile | Entry) -> dict[str, str | None]:
        """What a file's `key=value` folders say, apart from its day and from what the pattern fixes for all files."""
        named = folder_columns(re.sub(r"\{date:?|\}", "", self.pattern) + "/")
        columns = partition_values(file).items()
        return {key: value for key, value in columns if key not in named or "*" in (named[key] or "")}

    def path_in(self, folder: Path) -> str:
        """The pattern, as a pipeline file in that folder states it."""
        return self.pattern.removeprefix(f"{folder.resolve()}/").replace("${", "$${").replace("$${date", "${date")


def find_layout(path: str, encoding: str | None = None) -> Layout:
    try:
        csv = Csv(encoding=encoding)
    except ValidationError as error:
        raise ConfigError(explain(error, Csv, "mlcore init")) from None
    pattern = path.rstrip("/") if "://" in path else os.path.normpath(Path(path).expanduser().absolute())
    undated = DATE_PLACEHOLDER.sub(lambda date: re.sub(r"%-?\w", "*", date[1] or "%F"), pattern)
    undated = re.sub(r"(?<!/)\*\*+|\*\*+(?!/)", "*", undated)
    files = Finder().files(undated)
    if not files:
        raise MissingDataError(f"No file with content matches {pattern}. Check the path.")
    dates = [_dates(file.url) for file in files]
    if DATE_PLACEHOLDER.search(pattern):
        # Athena puts the day of the query in a file's name, so the pattern decides which date is the file's.
        finder, days = Finder(), sorted({day for found in dates for day, _ in found}, reverse=True)
        return Layout(pattern, files, next((day for day in days if finder.files(pattern, day)), None), csv)
    for dated in zip(*dates, strict=False):
        days = sorted({day for day, _ in dated})
        for candidate in _patterns(dated[0][1]) if len(days) >= FEWEST_DAYS else []:
            finder = Finder()
            if sorted(file.url for day in days for file in finder.files(candidate, day)) == [f.url for f in files]:
                return Layout(candidate, files, days[-1], csv)
    return Layout(pattern, files, csv=csv)


def _dates(url: str) -> list[tuple[dt.date, str]]:
    """Each date in the path, with the path that has a placeholder for it: `key=` folders first, then from the end."""
    dates = []
    every = (found for expression in _DATES for found in expression.finditer(url))
    for found in sorted(every, key=lambda found: (not url.endswith("=", 0, found.start()), -found.start())):
        layout = f"%Y{found['first']}%m{found['second']}%d"
        with suppress(ValueError):
            day = dt.datetime.strptime(found[0], layout).date()
            dates.append((day, url.replace(found[0], "{date}" if layout == "%Y-%m-%d" else f"{{date:{layout}}}")))
    return dates


def _patterns(first: str) -> list[str]:
    """Patterns that may cover every file, from the path of the first. The narrowest comes first."""
    date_end = list(DATE_PLACEHOLDER.finditer(first))[-1].end()
    stem = first[:date_end]
    suffix = "".join(Path(f"x{first[date_end:]}").suffixes[-2:])
    padded = [f"{stem}/*{suffix}", first, stem, f"{stem}*{suffix}", f"{stem}*"]
    # The date's folder may lie below others, as in `region=EU/dt=2024-03-01`.
    for key in reversed(list(re.finditer(r"(?<==)[^/]+(?=/)", first.partition("{date")[0]))[-3:]):
        padded += [f"{pattern[: key.start()]}*{pattern[key.end() :]}" for pattern in padded]
    return padded + [pattern.replace("%m", "%-m").replace("%d", "%-d") for pattern in padded]
