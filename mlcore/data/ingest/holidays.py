"""The public holidays of `forecast.holidays`."""

import datetime as dt

from mlcore.errors import ConfigError

_YEARS_BEFORE = 5
_YEARS_AHEAD = 30


def holiday_dates(place: str, first: dt.date, last: dt.date) -> list[dt.date]:
    """In order, from some years before `first` until long after any model of `last` is retired."""
    return _dates(place, range(first.year - _YEARS_BEFORE, last.year + _YEARS_AHEAD + 1))


def check_place(place: str) -> None:
    _dates(place, range(0))


def _dates(place: str, years: range) -> list[dt.date]:
    import holidays

    country, _, region = place.upper().partition("-")
    try:
        return sorted(holidays.country_holidays(country, subdiv=region or None, years=years))
    except NotImplementedError as error:
        raise ConfigError(
            f"forecast.holidays: {error}. Give a country's ISO code, such as US, or a region's, such as DE-BY."
        ) from None
