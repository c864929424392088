"""Renders the pages."""

import base64
import datetime as dt
import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mlcore.errors import MlcoreError
from mlcore.report.rendering import template_environment
from mlcore_airflow import links
from mlcore_airflow.ui.actions import Action, actions_for
from mlcore_airflow.ui.catalog import Listing
from mlcore_airflow.ui.chart import chart_of
from mlcore_airflow.ui.overview import Overview, months_of, read_overview, read_summary

_UNITS = {"day": 86_400, "hour": 3600, "minute": 60}
_MOST_SHOWN_IN_FULL = 3
_STORES_READ_AT_ONCE = 8
_FOLDER = Path(__file__).with_name("templates")
_SCRIPT = (_FOLDER / "links.js").read_text(encoding="utf-8")
SCRIPT_HASH = f"sha256-{base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()}"


@dataclass(frozen=True)
class _Pipeline:
    listing: Listing
    overview: Overview | None = None
    error: str = ""
    actions: dict[str, Action] = field(default_factory=dict)

    def url(self, path: str = "") -> str:
        return links.pipeline_url(self.listing.dag_id, self.listing.name, path)

    @property
    def trouble(self) -> tuple[int, str, str]:
        """The rank, the tone and the words of what most needs a person."""
        if self.overview is None:
            return 0, "failed", "Store unreadable"
        state, last = self.overview.state, self.overview.last and self.overview.last.kind
        troubles = [
            (self.overview.targets_behind, "failed", "Target behind"),
            (last == "failed", "failed", "Run failed"),
            (self.overview.alerts, "failed", "Model alert"),
            (any(each.awaits_approval for each in self.listing.runs), "approval", "Needs approval"),
            (last == "rejected", "rejected", "Model rejected"),
            (last == "withdrawn", "withdrawn", "Rolled back"),
            (self.listing.paused, "withdrawn", "Paused"),
            (state.pin, "withdrawn", "Pinned"),
            (state.live is None, "unfinished", "No live model"),
            (True, "live", "OK"),
        ]
        return next((rank, tone, words) for rank, (found, tone, words) in enumerate(troubles, 1) if found)


def models_page(listings: Sequence[Listing], may_act: Callable[[str], bool] = lambda _: False) -> str:
    """A line for each pipeline, trouble first. A few pipelines are also shown in full."""
    in_full = len(listings) <= _MOST_SHOWN_IN_FULL
    with ThreadPoolExecutor(_STORES_READ_AT_ONCE) as pool:
        acts = [in_full and may_act(each.dag_id) for each in listings]
        pipelines = list(pool.map(_read, listings, [in_full] * len(listings), acts))
    return render("models.html", pipelines=sorted(pipelines, key=lambda each: each.trouble[0]), in_full=in_full)


def pipeline_page(listing: Listing, may_act: bool) -> str:
    return render("pipeline.html", pipeline=_read(listing, True, may_act))


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)


def _read(listing: Listing, in_full: bool, may_act: bool) -> _Pipeline:
    """One store that cannot be read does not hide the others."""
    try:
        with listing.credentials():
            overview = (read_overview if in_full else read_summary)(listing)
    except (MlcoreError, OSError) as error:
        return _Pipeline(listing, error=str(error))
    return _Pipeline(listing, overview, actions=actions_for(listing, overview) if may_act else {})


def _age(time: dt.datetime) -> str:
    seconds = (dt.datetime.now(dt.UTC) - time).total_seconds()
    for unit, length in _UNITS.items():
        if (count := int(seconds // length)) > 0:
            return f"{count} {unit}{'s' if count > 1 else ''}"
    return "less than a minute"


_TEMPLATES = template_environment(_FOLDER)
_TEMPLATES.filters.update(age=_age)
_TEMPLATES.globals.update(chart_of=chart_of, months_of=months_of, links=links, script=_SCRIPT)
