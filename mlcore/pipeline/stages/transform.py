"""The transform stage: analyses the training split, and applies the resulting graph to every split."""

import logging

from mlcore.data.columns.declared import columns_of
from mlcore.errors import ConfigError
from mlcore.learners import learner_of
from mlcore.learners.preprocessing import REVISION
from mlcore.records.training import Transformed
from mlcore.records.validation import Validated
from mlcore.runs.run import Run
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
