"""Which rows a run's model, or an earlier version, has trained on."""

import datetime as dt
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import cast

from mlcore.config.events import outcome_gap_days
from mlcore.data.ingest.pieces import Piece
from mlcore.data.ingest.split_rules import covers
from mlcore.data.run_splits import splits_of
from mlcore.evaluation.merging import merged
from mlcore.evaluation.seen_rows import DigestCounts, RowDigests, SeenRows, seen_entities, splits_entities_anew
from mlcore.learners.labelled import labelled, read_labelled
from mlcore.records.data import SplitName, SplitRule, TrainedRows
from mlcore.records.evaluation import DIGESTS_FILE, Evaluation
from mlcore.records.registry import Version
from mlcore.records.training import Trained
from mlcore.records.validation import Validated
from mlcore.registry.log import Registry
from mlcore.runs.run import Run


@dataclass(frozen=True)
class _Digesting:
    """A pass over training rows. Beam's workers take it where the settings name any."""

    run: Run
    pieces: list[Piece]

    def digests(self) -> RowDigests:
        if not (self.run.config.beam.args and self.pieces):
            return self.settled(sum(map(self.measure, range(len(self.pieces))), DigestCounts()))
        from mlcore.data.beam import run_passes

        exchange = self.run.workspace.outputs("evaluate", Evaluation).folder
        return cast(RowDigests, run_passes(self, 1, len(self.pieces), merged, self.run.config.beam.args, exchange))

    def measure(self, index: int) -> DigestCounts:
        return DigestCounts.of(read_labelled(self.run, self.pieces[index]), list(self.run.config.features))

    def settled(self, found: DigestCounts) -> RowDigests:
        return RowDigests.counted(found, list(self.run.config.features))


def run_digests(run: Run) -> RowDigests | None:
    """None for a forecast, whose rows carry their own time and so cannot come back as new ones."""
    if run.config.forecast:
        return None
    names: list[SplitName] = ["train", "eval"] if "eval" in (run.config.train.train_splits or []) else ["train"]
    return _Digesting(run, [piece for name in names for piece in splits_of(run).pieces(name)]).digests()


def lineage_digests(run: Run) -> RowDigests | None:
    """Of the run's model and those that it continued. Days that its base has digested are not read again."""
    number, data = run.output("train", Trained).value.base_model, run.config.data
    base = Registry(run.workspace).state().versions[number] if number else None
    earlier = version_digests(run, base) if base else None
    # Elsewhere, new rows can arrive for a day that has been trained on.
    if base and earlier and earlier.features == list(run.config.features) and data.dated and not data.time_column:
        splits, seen = splits_of(run), (base.held_out or base).trained_rows
        new = replace(splits, partitions=[each for each in splits.partitions if not covers(seen, each.days)])
        return earlier.joined(_Digesting(run, new.pieces("train")).digests())
    own = run_digests(run)
    return own and own.joined(earlier)


def version_digests(run: Run, version: Version) -> RowDigests | None:
    """As the version's evaluation stored them, or else from its rows, if those are still in the store."""
    evaluation = run.workspace.outputs("evaluate", Evaluation).find(version.outputs["evaluate"])
    if evaluation and (evaluation.files / DIGESTS_FILE).exists():
        return RowDigests.from_bytes((evaluation.files / DIGESTS_FILE).read_bytes())
    folder = run.workspace.home / version.run
    if (folder / "plan.json").exists() and (earlier := Run.open(folder.url)).find("validate", Validated):
        with suppress(FileNotFoundError):
            return run_digests(earlier)
    return None


def seen_by(run: Run, version: Version, trained_rows: list[TrainedRows], rule: SplitRule) -> SeenRows:
    """For the version's model with these `trained_rows`. The digests lack the rows that only a refit has seen."""
    is_refitted = version.held_out is not None and trained_rows != version.held_out.trained_rows
    digests = None if is_refitted else version_digests(run, version)
    if not splits_entities_anew(rule, trained_rows):
        return SeenRows(rule, trained_rows, digests)
    test = labelled(run, "test", replace(splits_of(run), rule=rule))
    return SeenRows(rule, trained_rows, None, seen_entities(test, rule, trained_rows, digests))


def seen_test_rows(run: Run, version: Version, trained_rows: list[TrainedRows]) -> tuple[int, int]:
    """How many of the run's test rows the version has trained on, and how many there are."""
    rule, gap = splits_of(run).rule, dt.timedelta(days=outcome_gap_days(run.config))
    # An outcome that a model has learned also tells of the rows of the days over which it stayed open.
    reached = [TrainedRows(days=each.days and [(a, b + gap) for a, b in each.days]) for each in trained_rows]
    seen = SeenRows(rule, reached, None) if gap else seen_by(run, version, trained_rows, rule)
    mask = seen.mask(labelled(run, "test"))
    return int(mask.sum()), len(mask)


def why_untestable(run: Run, base: int) -> str | None:
    """Why a model that continued `base` could not be tested, if so. Each such night would leave fewer unseen rows."""
    version = Registry(run.workspace).state().versions[base]
    seen, rows = seen_test_rows(run, version, (version.held_out or version).trained_rows)
    return f"it has trained on {seen:,} of the {rows:,} test rows" if 2 * seen > rows else None
