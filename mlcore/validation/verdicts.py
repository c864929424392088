"""Verdicts, stored by the partition's content so that they do not flip as the window slides."""

import datetime as dt
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Self

from mlcore.data.columns.declared import Column
from mlcore.data.ingest.profiles import Profile, ProfileSettings
from mlcore.data.ingest.stored import content_of
from mlcore.data.readers.settings import parse_settings
from mlcore.records.base import Record
from mlcore.records.data import Partition, Role
from mlcore.records.validation import Anomaly
from mlcore.runs.plan import Plan
from mlcore.storage import Location
from mlcore.storage.fingerprints import fingerprint
from mlcore.storage.workspace import Workspace
from mlcore.validation.drift import GoodDay

REVISION = 1
"""Raising it has the days of the window judged again, as a change of settings does."""
_SETTLED_DAYS = 7


class RuleKeys(Record):
    """Fingerprints of all that a verdict depends on besides the data."""

    reading: str
    """How files become figures."""
    checks: str
    """The limits and the schema."""

    @classmethod
    def of(cls, plan: Plan) -> Self:
        settings = plan.config.validation
        limits = settings.model_dump(exclude={"schema_file", "expected_dates", "on_anomaly"}, exclude_defaults=True)
        # These change no row that a verdict is about.
        unimportant = {"by_hash", "hash_key", "hash_version", "refuses_bad_rows"}
        parsing = parse_settings(plan.config, plan.code).model_dump(exclude=unimportant)
        schema = plan.attachments.get(settings.schema_file or "")
        return cls(
            reading=fingerprint(parsing, ProfileSettings.of(plan.config)), checks=fingerprint(REVISION, schema, limits)
        )

    @property
    def name(self) -> str:
        return f"{self.reading}-{self.checks}"


class Verdict(Record):
    json_indent = None

    rules: RuleKeys
    partition: Partition
    columns: list[Column]
    profile: Profile
    """Kept here, so that the day can vouch for later ones when it has left the window."""
    anomalies: list[Anomaly]
    notes: list[str]
    good_days: int
    accepted_days: list[dt.date]
    """How many good days came before it, and which of them had been accepted."""

    def holds(self, earlier: Sequence[GoodDay]) -> bool:
        """Whether the verdict stands, given the good days that are now known to precede it.

        Two things reopen it: a backfill brings the first week of days to compare with, or a change that preceded a
        broken day has been accepted since. A window that slides on does neither.
        """
        if self.good_days < min(len(earlier), _SETTLED_DAYS):
            return False
        return not self.anomalies or all(day.date in self.accepted_days for day in earlier if day.accepted)


class Verdicts:
    """`<rules>/<date>-<role>-<content>.<revision>.json`, each created if absent. New ones are given under `rules`."""

    def __init__(self, workspace: Workspace, rules: RuleKeys) -> None:
        self.rules = rules
        self._folder = workspace.home / "validation" / "verdicts"
        self._revisions: dict[str, dict[str, int]] = {}
        """The newest, by content and then by the name of the rules."""
        for folder in self._folder.children():
            for name in (self._folder / folder).children():
                if name.endswith(".json"):
                    content, revision, _ = name.split(".")
                    known = self._revisions.setdefault(content, {})
                    known[folder] = max(known.get(folder, 0), int(revision))

    def obtain(self, partition: Partition, earlier: Sequence[GoodDay], give: Callable[[], Verdict]) -> Verdict:
        """The stored verdict if it holds. Otherwise `give` makes one, unless another run comes first."""
        content, rules = content_of(partition), self.rules.name
        revisions = self._revisions.setdefault(content, {})
        stored = Verdict.read(self._newest(content, rules)) if rules in revisions else None
        while stored is None or not stored.holds(earlier):
            verdict = give()
            revisions[rules] = revisions.get(rules, 0) + 1
            if verdict.create(self._newest(content, rules)):
                return verdict
            stored = Verdict.read(self._newest(content, rules))
        return stored

    def under_other_rules(self, partition: Partition) -> list[Verdict]:
        content = content_of(partition)
        return self._read(content, self._revisions.get(content, {}).keys() - {self.rules.name})

    def before(self, date: dt.date, role: Role) -> Iterator[list[Verdict]]:
        """For each content of an earlier day, newest first: its verdict under these rules, or else all its others."""
        for content, revisions in sorted(self._revisions.items(), reverse=True):
            if f"-{role}-" in content and content < date.isoformat():
                yield self._read(content, revisions.keys() & {self.rules.name} or revisions.keys())

    def _read(self, content: str, rules: Iterable[str]) -> list[Verdict]:
        return [Verdict.read(self._newest(content, name)) for name in sorted(rules)]

    def _newest(self, content: str, rules: str) -> Location:
        return self._folder / rules / f"{content}.{self._revisions[content][rules]}.json"
