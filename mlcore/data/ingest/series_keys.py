"""Finds the columns that tell series apart, where the rows show that `forecast.series_key` does not."""

import itertools
import json
from collections.abc import Mapping, Sequence

import pandas as pd

from mlcore.data.columns.cells import as_text, simplified
from mlcore.data.readers.names import flattened, name_key, with_folder_columns
from mlcore.data.readers.paths import partition_values
from mlcore.data.readers.reading import read_piece
from mlcore.data.readers.rows import FilePiece
from mlcore.data.readers.settings import ParseSettings
from mlcore.errors import DataError
from mlcore.records.data import SourceFile, Windowing

_MOST_CONFLICTS = 0.1
"""Corrections stay below this share of the rows. Two series under one key make up to half."""
_FILES, _BATCHES, _COLUMNS = 20, 10, 4


class MixedSeries(DataError):
    """Many rows share a series and a step, with different labels."""


def check_conflicts(repeats: Mapping[str, int], rows: int, windowing: Windowing) -> None:
    if (conflicts := repeats["conflicts"]) > _MOST_CONFLICTS * rows or repeats["mixed"]:
        key = " and ".join(map(repr, windowing.keys))
        raise MixedSeries(
            f"{conflicts:,} of {rows:,} rows have the same {f'{key} and the same ' if key else ''}step of "
            f"{windowing.step} as another row, and other labels. A series has one row for each step."
        )


def with_likely_key(
    error: MixedSeries, files: Sequence[SourceFile], settings: ParseSettings, keys: list[str]
) -> DataError:
    """The error with its cure. The key may be a column that the pipeline does not read, so the files are asked."""
    assert settings.time_column
    frames = []
    for file in files[:_FILES]:
        batches = read_piece(FilePiece(file), settings.model_copy(update={"keeps_source": True}))
        for batch in itertools.islice(batches, _BATCHES):
            assert batch.source is not None
            source = with_folder_columns(flattened(batch.source), partition_values(file))
            known = {name_key(name) for name in (settings.time_column, *keys)}
            known |= {name_key(each.name) for each in settings.columns if each.type == "number"}
            cells = zip(source.column_names, source.columns, strict=True)
            others = {name: as_text(simplified(each)) for name, each in cells if name and name_key(name) not in known}
            columns = others | {name: batch.table[name] for name in (settings.time_column, *keys)}
            frames.append(pd.DataFrame({name: each.to_pandas() for name, each in columns.items()}))
    found = likely_key(pd.concat(frames), settings.time_column, keys) if frames else None
    if found and found != keys:
        return DataError(f"{error} Set `forecast.series_key: {json.dumps(found, ensure_ascii=False)}`.")
    return DataError(f"{error} List every column that tells series apart in forecast.series_key, or sum the rows.")


def likely_key(rows: pd.DataFrame, time: str, keys: Sequence[str] = ()) -> list[str] | None:
    """`keys` and the few other columns with which nearly every row has a time of its own, if there are such."""
    chosen, rows = list(keys), rows.fillna({name: "" for name in rows if name != time})

    def distinct(names: Sequence[str]) -> int:
        return len(rows.drop_duplicates(list(names)))

    while (places := distinct([*chosen, time])) < 0.99 * len(rows):
        # An id or a measurement tells rows apart too, but cuts them into series of a few rows.
        merits = {
            name: (found / series, found)
            for name in rows
            if name not in (*chosen, time)
            and (found := distinct([*chosen, name, time])) > 1.05 * places
            and (series := distinct([*chosen, name])) <= len(rows) / min(2, distinct([time]))
        }
        if not merits or len(chosen) >= len(keys) + _COLUMNS:
            return None
        longest = max(length for length, _ in merits.values())
        chosen.append(max((name for name in merits if merits[name][0] > longest / 2), key=lambda n: merits[n][1]))
    return chosen
