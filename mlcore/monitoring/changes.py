"""How a run's settings, code and data differ from those that the live model was built on."""

from collections.abc import Iterator

from mlcore.config.validation import Validation
from mlcore.data.columns.declared import columns_of
from mlcore.data.ingest.stored import READING, Reading
from mlcore.records.data import ParsedPartition
from mlcore.records.registry import Version
from mlcore.records.validation import Validated
from mlcore.registry.lineage import CurrentData, sources_of
from mlcore.runs.plan import Plan, changed_settings, same_code
from mlcore.runs.run import Run
from mlcore.validation.drift import GoodDay, judge

_WEEK = 7


def changes_since(run: Run, live: Version) -> Iterator[str]:
    """Each as a sentence, the cheapest to find first."""
    then = Plan.read_if_present(run.workspace.home / live.run / "plan.json")
    sources = sources_of(run.workspace, live)
    if then is None or sources is None:
        yield f"What version {live.number} was built on is no longer in the store."
        return
    if changed := changed_settings(then, run.plan):
        yield f"Settings have changed since version {live.number}: {', '.join(changed)}."
    if not same_code(then, run.plan):
        yield f"Code, a schema or a vocabulary has changed since version {live.number}."
    # One file with a time column grows every day, which is no correction.
    fixed = [each for each in sources if each.date or each.role in ("eval", "test") or not run.config.has_days]
    if corrected := CurrentData(run.config, run.plan.partitions).changed(fixed):
        yield f"The files{f' of {day}' if (day := corrected[0].date) else ''} have changed since version {live.number}."
    yield from _moved(run, live)


def _moved(run: Run, live: Version) -> Iterator[str]:
    """Validation's checks, against only the days that the live model knows. Slow drift adds up against those."""
    outputs, days = run.workspace.outputs("partition", ParsedPartition), []
    for each in run.output("validate", Validated).value.partitions:
        if each.date and each.role == "data" and (output := outputs.find(each.key)):
            days.append(GoodDay(each.date, Reading.read(output.files / READING).profile))
    known = [day for day in days if day.date <= live.date]
    if known and days[-1].date > live.date:
        given = run.config.validation
        # Validation is lenient while it has few days to go by, because it stops runs. Here an alarm costs a training.
        tolerance = given.tolerance * (0.5 if len(known) < _WEEK else 1)
        settings = Validation(
            features=given.features, tolerance=tolerance, checks={**given.checks, "rows": False, "repeated": False}
        )
        for anomaly in judge(days[-1].date, days[-1].profile, known, columns_of(run.config), settings)[0]:
            yield f"The data has moved since version {live.number}. {anomaly.message}"
