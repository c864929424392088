"""One column on a day and on the good days before it, and the words for how they differ."""

from functools import cached_property
from itertools import pairwise
from statistics import median

from mlcore.data.columns import values_of
from mlcore.data.columns.declared import Column
from mlcore.data.ingest.profiles import ColumnProfile, Profile
from mlcore.records.validation import Anomaly, Check
from mlcore.validation.limits import clump_share, quantile_distance, share_distance


class ColumnHistory:
    """One column today and on the good days before."""

    def __init__(self, column: Column, profile: Profile, good: list[Profile]) -> None:
        self.column, self.kind = column, values_of(column.type)
        self.today = profile.columns[column.name]
        self.rows = profile.rows
        self.missing = 1 - self.today.present / profile.rows
        # No clump explains a value that is in every row.
        self.clump = 0.0 if self.today.constant else clump_share(profile, good)
        self.unusable = profile.unusable.get(column.name)
        self.measure = self.kind.measure
        self._good = good

    @cached_property
    def missing_before(self) -> list[float]:
        return [1 - day.columns[self.column.name].present / day.rows for day in self._good]

    @cached_property
    def days(self) -> list[ColumnProfile]:
        """The good days on which the column had values."""
        days = (day.columns[self.column.name] for day in self._good)
        return [day for day in days if day.quantiles or day.values]

    @property
    def comparable(self) -> bool:
        return bool(self.days and (self.today.quantiles or self.today.values)) and self.kind.is_compared

    @cached_property
    def new_values(self) -> list[str]:
        return [value for value in self.today.values if not any(value in day.values for day in reversed(self.days))]

    @property
    def new_share(self) -> float:
        """Values too rare to be listed count as new, today and on the days that calibrate it."""
        known = sum(self.today.values.values()) - sum(self.today.values[value] for value in self.new_values)
        return 1 - known / self.today.total

    @cached_property
    def known_by_day(self) -> list[tuple[ColumnProfile, set[str]]]:
        """Each good day after the first, with those of its values that an earlier one had."""
        seen, found = set(self.days[0].values), []
        for day in self.days[1:]:
            found.append((day, seen.intersection(day.values)))
            seen.update(day.values)
        return found

    @cached_property
    def often_constant(self) -> bool:
        return 4 * sum(day.constant and day.present > 1 for day in self.days) >= len(self.days)

    @cached_property
    def belongs_to_day(self) -> bool:
        """Whether the column says which day it is, or what kind of day: a weekday, a holiday, rainfall, a counter.

        Its distribution may then differ from that of every day before.
        """
        if self.column.role == "label" and self.kind.measure is None:
            return False
        if self.often_constant:
            return True
        return bool(self.today.quantiles) and all(
            later.quantiles[0] > earlier.median for earlier, later in pairwise(self.days)
        )

    def distance(self, first: ColumnProfile, second: ColumnProfile) -> float:
        return quantile_distance(first, second) if self.measure else share_distance(first, second)

    @property
    def subject(self) -> str:
        measure = self.measure
        return repr(self.column.name) if measure in (None, "value") else f"The {measure} of {self.column.name!r}"

    @property
    def unit(self) -> str:
        """What the shares of its values are shares of."""
        return "tags" if self.today.items else "rows"

    def anomaly(self, check: Check, message: str, found: float, usual: float | None = None) -> Anomaly:
        values = self.new_values[:20] if check == "new_values" else []
        return Anomaly(check=check, column=self.column.name, message=message, found=found, usual=usual, values=values)


class AspectHistory(ColumnHistory):
    """One of a column's further measures."""

    belongs_to_day = False

    def __init__(self, whole: ColumnHistory, aspect: str) -> None:
        self.column, self.kind, self.clump, self.measure = whole.column, whole.kind, whole.clump, aspect
        self.today = whole.today.aspects[aspect]
        self.days = [day.aspects[aspect] for day in whole.days if aspect in day.aspects]


def new_values_text(history: ColumnHistory) -> str:
    shown = ", ".join(repr(value[:40]) for value in history.new_values[:5])
    examples = f" ({shown}{', ...' if len(history.new_values) > 5 else ''})" if shown else ""
    share, present = history.new_share, history.today.total
    rows = f"{round(share * present):,} of {present:,} {history.unit} ({share:.1%})"
    return f"{history.column.name!r} has a new value{examples} in {rows}"


def shift_text(history: ColumnHistory, gap: float) -> str:
    today, days = history.today, history.days
    if today.quantiles:
        figures = (
            f"has a median of {number_text(today.median)}, against {number_text(median(day.median for day in days))}"
        )
    else:
        usual = {value: median(day.share(value) for day in days) for value in today.values | days[-1].values}
        value = max(usual, key=lambda value: abs(today.share(value) - usual[value]))
        figures = f"is {value[:40]!r} in {today.share(value):.1%} of the {history.unit}, against {usual[value]:.1%}"
    return f"{history.subject} {figures}. Its distribution is {gap:.2f} from the most similar good day's"


def number_text(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
