"""The monitor's records in the store. Imports nothing heavy."""

import datetime as dt
from dataclasses import dataclass

from mlcore.records.monitoring import Alert, Monitored, MonitoredDay
from mlcore.storage import Location
from mlcore.storage.fingerprints import fingerprint
from mlcore.storage.workspace import Workspace

RECENT_DAYS = 90


@dataclass(frozen=True)
class History:
    """`monitor/days/<date>.json`, and `monitor/latest.json`, from which a page is drawn with one request."""

    workspace: Workspace

    def latest(self) -> Monitored | None:
        """The recent days, without their slices, curves and quantiles, and the alerts of the latest date monitored."""
        return Monitored.read_if_present(self._folder / "latest.json")

    def days(
        self, first: dt.date = dt.date.min, last: dt.date = dt.date.max, *, most: int | None = None, empty: bool = False
    ) -> list[MonitoredDay]:
        """In full, oldest first, and only the `most` newest. `empty` adds the days that were found to have no rows."""
        names = sorted(name for name in (self._folder / "days").children() if name.endswith(".json"))
        wanted = [name for name in names if str(first) <= name.removesuffix(".json") <= str(last)]
        days = (MonitoredDay.read(self._folder / "days" / name) for name in wanted[-(most or len(wanted)) :])
        return [day for day in days if empty or day.rows or day.metrics or day.note]

    def store(self, day: MonitoredDay) -> None:
        day.write(self._folder / f"days/{day.date}.json")

    def store_latest(self, monitored: Monitored) -> None:
        bulk: dict[str, object] = {"slices": [], "calibration": None, "predictions": []}
        days = [day.model_copy(update=bulk) for day in monitored.days[-RECENT_DAYS:]]
        monitored.model_copy(update={"days": days}).write(self._folder / "latest.json")

    def was_reported(self, alert: Alert) -> bool:
        return self._report_marker(alert).exists()

    def mark_reported(self, alert: Alert) -> None:
        alert.write(self._report_marker(alert))

    def _report_marker(self, alert: Alert) -> Location:
        return self._folder / f"alerts/{alert.since}-{alert.kind}-{fingerprint(alert.metric)[:8]}.json"

    @property
    def _folder(self) -> Location:
        return self.workspace.home / "monitor"
