"""MySQL and MariaDB, which compare and return a TIMESTAMP in the session's zone, without saying which that is."""

import datetime as dt
from collections.abc import Callable
from typing import Any
from zoneinfo import ZoneInfo

from mlcore.data.sources.databases.database import Database, Query
from mlcore.errors import ConfigError

_TIMESTAMP, _BIT = 7, 16
"""The protocol's type codes."""


class MySql(Database):
    _session_zone: dt.tzinfo = dt.UTC

    def _prepare(self, connection: Any, query: Query) -> None:
        from sqlalchemy import text

        named = connection.scalar(text("SELECT CONVERT_TZ(NOW(), '+00:00', :zone)"), {"zone": self.timezone})
        self._session_zone = ZoneInfo(self.timezone) if named else self._offset_during(query)
        zone = self.timezone if named else dt.time(tzinfo=self._session_zone).isoformat()[-6:]
        connection.execute(text("SET time_zone = :zone"), {"zone": zone})

    def _offset_during(self, query: Query) -> dt.timezone:
        """For a server that has not loaded the names of time zones, as a new one has not."""
        bounds = [value for value in query.values.values() if isinstance(value, dt.date)]
        day = min(bounds, default=dt.date.today()) - dt.timedelta(days=bool(bounds) and "date" not in query.values)
        start = dt.datetime.combine(day, dt.time(), ZoneInfo(self.timezone))
        if bounds and start.utcoffset() != (start + dt.timedelta(days=1)).utcoffset():
            raise ConfigError(
                f"The clocks of {self.timezone} change on {day}, and the MySQL server does not know that zone, so it "
                "cannot tell where the day ends. Load its time zone tables with `mysql_tzinfo_to_sql`."
            )
        return dt.timezone(start.utcoffset() or dt.timedelta())

    def _cell_readers(self, result: Any) -> dict[int, Callable[[Any], Any]]:
        readers = {_TIMESTAMP: self._instant, _BIT: _bits}
        kinds = [column[1] for column in result.cursor.description]
        return {position: readers[kind] for position, kind in enumerate(kinds) if kind in readers}

    def _instant(self, cell: Any) -> dt.datetime | None:
        """The zero timestamp, which drivers give as text, is a missing one."""
        return cell.replace(tzinfo=self._session_zone).astimezone(dt.UTC) if isinstance(cell, dt.datetime) else None


def _bits(cell: Any) -> Any:
    return int.from_bytes(cell) if isinstance(cell, bytes) else cell
