"""Lays out results for a terminal."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import yaml
from rich.console import Console
from rich.table import Table


def fields_text(fields: Mapping[str, Any]) -> str:
    """Aligned `name  value` lines. They are never wrapped, so that a path can be copied."""
    width = max(map(len, fields))
    return "\n".join(f"{name:<{width}}  {value}" for name, value in fields.items() if value is not None)


def table_text(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Empty if there are no rows."""
    table = Table(*header, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*("" if cell is None else str(cell) for cell in row))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 10_000
    with console.capture() as captured:
        console.print(table)
    return captured.get().rstrip("\n") if table.row_count else ""


def yaml_text(value: Any, **options: Any) -> str:
    return str(yaml.safe_dump(value, sort_keys=False, allow_unicode=True, **options)).rstrip("\n")


def metrics_text(metrics: Mapping[str, float | None]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in metrics.items() if value is not None)
