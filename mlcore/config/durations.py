"""Lengths of time, such as `90min` or `7d`."""

import datetime as dt
import math
import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator
from pydantic_core import core_schema

_UNIT_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_PATTERN = re.compile(rf"^([0-9]+)({'|'.join(_UNIT_SECONDS)})$")
_DAY = _UNIT_SECONDS["d"]
_MOST_DAYS = 3660


class Duration(str):
    """Days and weeks follow the local calendar, so a clock change makes one longer or shorter. Other units elapse."""

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> core_schema.CoreSchema:
        as_text = core_schema.plain_serializer_function_ser_schema(str)
        return core_schema.no_info_plain_validator_function(cls._checked, serialization=as_text)

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: object) -> dict[str, Any]:
        return {"type": "string", "pattern": _PATTERN.pattern}

    @classmethod
    def _checked(cls, given: Any) -> Self:
        if not _PATTERN.fullmatch(str(given)):
            raise ValueError(
                f"{given!r} is not a duration. Write a whole number and one of the units s, min, h, d and w, "
                "as in 90min or 28d"
            )
        if cls(given).seconds > _MOST_DAYS * _DAY:
            raise ValueError(f"{given} is longer than the limit of {_MOST_DAYS}d")
        return cls(given)

    @property
    def seconds(self) -> int:
        """Without a clock change."""
        count, unit = _PATTERN.findall(self)[0]
        return int(count) * _UNIT_SECONDS[unit]

    @property
    def follows_calendar(self) -> bool:
        return self.endswith(("d", "w"))

    def most_days(self, timezone: str) -> int:
        """How many days it can touch when it starts at midnight."""
        clock_change = 0 if self.follows_calendar or timezone == "UTC" else _UNIT_SECONDS["h"]
        return math.ceil((self.seconds + clock_change) / _DAY)

    def added_to(self, moment: dt.datetime, sign: int = 1) -> dt.datetime:
        """A negative sign goes back. The result is in the zone of `moment`."""
        start = moment if self.follows_calendar else moment.astimezone(dt.UTC)
        return (start + dt.timedelta(seconds=sign * self.seconds)).astimezone(moment.tzinfo)


def _not_zero(duration: Duration) -> Duration:
    if not duration.seconds:
        raise ValueError(f"a period of {duration} holds no event; give a longer one")
    return duration


Period = Annotated[Duration, AfterValidator(_not_zero)]
