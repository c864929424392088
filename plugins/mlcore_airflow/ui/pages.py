"""Renders the pages."""

import base64
import calendar
import datetime as dt
import hashlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mlcore.errors import MlcoreError
from mlcore.pipeline.stages.predict import days_ahead
from mlcore.report.rendering import template_environment
from mlcore_airflow import links
from mlcore_airflow.ui.actions import Action, actions_for
from mlcore_airflow.ui.catalog import Listing
from mlcore_airflow.ui.chart import chart_of
from mlcore_airflow.ui.overview import Overview, read_overview
from mlcore_airflow.ui.troubles import Trouble, troubles_of

_MOST_SHOWN_IN_FULL = 3
_MONTHS_SHOWN = 12
_STORES_READ_AT_ONCE = 8
_FOLDER = Path(__file__).with_name("templates")
_SCRIPT = (_FOLDER / "page.js").read_text(encoding="utf-8")
SCRIPT_HASH = f"sha256-{base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()}"


@dataclass(frozen=True)
class _Pipeline:
    listing: Listing
    troubles: list[Trouble]
    overview: Overview | None = None
    actions: dict[str, Action] = field(default_factory=dict)

    def url(self, path: str = "") -> str:
        return links.pipeline_url(self.listing.dag_id, self.listing.name, path)


def models_page(listings: Sequence[Listing], may_act: Callable[[str], bool] = lambda _: False) -> str:
    """A line for each pipeline, trouble first. A few pipelines are also shown in full."""
    in_full = len(listings) <= _MOST_SHOWN_IN_FULL
    with ThreadPoolExecutor(_STORES_READ_AT_ONCE) as pool:
        acts = [in_full and may_act(each.dag_id) for each in listings]
        pipelines = list(pool.map(_read, listings, [in_full] * len(listings), acts))
    return render("models.html", pipelines=sorted(pipelines, key=lambda each: each.troubles[0].rank), in_full=in_full)


def pipeline_page(listing: Listing, may_act: bool) -> str:
    return render("pipeline.html", pipeline=_read(listing, True, may_act))


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)


def _read(listing: Listing, in_full: bool, may_act: bool) -> _Pipeline:
    """One store that cannot be read does not hide the others."""
    try:
        with listing.credentials():
            overview = read_overview(listing, in_full)
    except (MlcoreError, OSError) as error:
        return _Pipeline(listing, [Trouble("bad", "Store unreadable", str(error))])
    actions = actions_for(listing, overview) if may_act else {}
    return _Pipeline(listing, troubles_of(listing, overview), overview, actions)


def _months_of(days: Iterable[dt.date]) -> list[list[dt.date]]:
    """The days of the newest months that hold one of these, oldest first."""
    months = sorted({(day.year, day.month) for day in days})[-_MONTHS_SHOWN:]
    return [[day for day in calendar.Calendar().itermonthdates(*each) if day.month == each[1]] for each in months]


def _day_to_score(overview: Overview) -> dt.date | None:
    """That of the last night, if the pipeline scores every morning."""
    config, last = overview.config, overview.last
    return last.date + dt.timedelta(days=days_ahead(config)) if config and config.predict.output and last else None


_TEMPLATES = template_environment(_FOLDER)
_TEMPLATES.globals.update(
    chart_of=chart_of, months_of=_months_of, day_to_score=_day_to_score, links=links, script=_SCRIPT
)
