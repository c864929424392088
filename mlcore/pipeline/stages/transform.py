"""The transform stage: analyses the training split, and applies the resulting graph to every split."""

import datetime as dt
import logging

from mlcore.data.columns.declared import columns_of
from mlcore.errors import ConfigError
from mlcore.learners import learner_of
from mlcore.learners.preprocessing import REVISION
from mlcore.records.training import Analysis, AnalysisChoice, Transformed
from mlcore.records.validation import Validated
from mlcore.registry.lineage import CurrentData
from mlcore.registry.state import State
from mlcore.runs.plan import Plan
from mlcore.runs.run import DraftRun, Run
from mlcore.storage import Location
from mlcore.storage.fingerprints import fingerprint, library_line
from mlcore.storage.outputs import Output

log = logging.getLogger(__name__)


def transform(run: Run) -> Output[Transformed]:
    return run.workspace.outputs("transform", Transformed).obtain(transform_key(run), lambda folder: _make(run, folder))


def _make(run: Run, folder: Location) -> Transformed:
    from mlcore.data.ingest.sample import sample_rows
    from mlcore.data.ingest.series_keys import MixedSeries, with_likely_key
    from mlcore.data.readers.settings import parse_settings
    from mlcore.features.transform.precision import check_precision
    from mlcore.features.transform.text_lengths import cut_text_notes

    partitions = run.output("validate", Validated).value.partitions
    measured = [each.name for each in columns_of(run.config) if each.type in ("number", "text")]
    sample = sample_rows(run.workspace.home, partitions, measured)
    check_precision(run.config, sample, keeps_integers=run.plan.model_type == "tfx")
    try:
        transformed = learner_of(run.plan).preprocessor.transform(run, folder)
    except MixedSeries as error:
        assert run.config.forecast
        files = [file for each in run.plan.partitions[::-1] for file in each.files]
        raise with_likely_key(
            error, files, parse_settings(run.config, run.plan.code), run.config.forecast.keys
        ) from None
    warnings = cut_text_notes(transformed.inputs, sample)
    warnings += map(str, transformed.rule.wild_labels)
    if run.plan.model_type == "tfx" and (markers := run.config.data.csv.missing):
        warnings.append(
            f"Training reads {', '.join(map(repr, markers))} as missing (`data.csv.missing`), and the signatures that "
            "run_fn saves do not. Have their callers leave such values out."
        )
    for warning in warnings:
        log.warning("transform: %s", warning)
    return transformed.model_copy(update={"notes": [*warnings, *transformed.notes]})


def transform_key(run: Run) -> str:
    plan, config, learner = run.plan, run.config, learner_of(run.plan)
    learner.check()
    partitions = run.output("validate", Validated).value.partitions
    users = plan.module if plan.defines("preprocessing_fn") else None
    if config.derives_label and users is None:
        raise ConfigError(
            f"label_inputs is set, so {config.module_file} needs a preprocessing_fn that derives the label."
        )
    if plan.encoders and (users or plan.model_type == "tfx"):
        raise ConfigError(
            f"features: {config.module_file} handles the features itself, so no `encoder` would be used. Remove the "
            "encoder, or use build_model in place of preprocessing_fn and run_fn."
        )
    return fingerprint(
        REVISION,
        library_line(),
        [(each.key, each.role) for each in partitions],
        plan.date if config.has_days else None,
        learner.preprocessor.recipe(run),
        users and users.digest(),
        plan.analysis,
    )


def analysis_for(plan: Plan, state: State, after: str | None = None) -> tuple[str | None, str]:
    """The key of the transform output whose analysis the plan offers, or None and why the run has to analyse.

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
