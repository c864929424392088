"""Finds the earlier analysis that a plan offers its transform stage."""

import datetime as dt

from mlcore.learners import learner_of
from mlcore.records.analysis import Analysis, AnalysisChoice
from mlcore.records.training import Transformed
from mlcore.registry.lineage import CurrentData
from mlcore.registry.state import State
from mlcore.runs.plan import Plan
from mlcore.runs.run import DraftRun


def analysis_for(plan: Plan, state: State, after: str | None = None) -> tuple[str | None, str]:
    """The key of the transform output that holds it, or None and the reason why the run has to analyse.

    A date that has a version is offered what that version was, so that a rerun finds its outputs whatever has been
    backfilled since. Any other is offered the analysis of the last version before it, or of the transform output
    `after`, where that is to become that version.
    """
    run, preprocessor = DraftRun.of(plan), learner_of(plan).preprocessor
    if not (preprocessor.may_keep_analysis(plan) and plan.config.transform.max_age_days):
        return None, ""
    outputs, recipe = run.workspace.outputs("transform", Transformed), preprocessor.recipe(run)

    def choice_in(key: str) -> AnalysisChoice | None:
        found = outputs.find_trimmed(key)
        return found.value.choice if found else None

    versions = [state.versions[number] for number in sorted(state.versions.keys() - state.removed, reverse=True)]
    for version in (each for each in versions if each.date == plan.date):
        own = choice_in(version.outputs["transform"])
        if own and own.analysis.recipe != recipe:
            continue
        if not (own and own.offered):
            return None, ""
        if (offered := choice_in(own.offered)) and not _why_outdated(offered.analysis, plan, recipe):
            return own.offered, ""
        break
    last = None if after else next((each for each in versions if each.date < plan.date), None)
    previous = last.outputs["transform"] if last else after
    choice = choice_in(previous) if previous else None
    if not (choice and choice.analysis.date < plan.date and choice_in(choice.analysis.origin)):
        return None, ""
    withdrawn = last and last.number in state.withdrawn
    reason = "its version was withdrawn" if withdrawn else _why_outdated(choice.analysis, plan, recipe)
    return (None, f"That of {choice.analysis.date} was not kept: {reason}.") if reason else (choice.analysis.origin, "")


def _why_outdated(analysis: Analysis, plan: Plan, recipe: str) -> str | None:
    if analysis.recipe != recipe:
        return "the settings have changed"
    if plan.date - analysis.date > dt.timedelta(days=plan.config.transform.max_age_days):
        return "it is older than transform.max_age_days"
    if changed := CurrentData(plan.config, plan.partitions).changed(analysis.sources):
        return f"the files of {changed[0].date} have changed"
    return None
