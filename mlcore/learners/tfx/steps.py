"""The parts of the stages that run a trainer module's code. `process` starts this module to call one."""

import logging
from dataclasses import replace
from typing import TYPE_CHECKING

from mlcore.data.ingest.split_rules import joined_rows, trained_rows_of
from mlcore.data.run_splits import splits_of
from mlcore.evaluation.metrics import compute_metrics
from mlcore.evaluation.scoring import score
from mlcore.evaluation.user_metrics import user_metrics
from mlcore.learners.labelled import labelled
from mlcore.learners.network.distribution import divide_cpu, place
from mlcore.learners.tfx import schema
from mlcore.learners.tfx.learner import RunFnLearner, inspected
from mlcore.learners.tfx.module import TrainerModule
from mlcore.learners.tfx.process import serve
from mlcore.learners.tfx.training import fn_args_of, require_saved, run_tuner, trained_model
from mlcore.learners.trained_on import spoils_the_test
from mlcore.learners.training import Training
from mlcore.records.data import TrainedRows
from mlcore.records.model import SPEC_FILE, ModelSpec
from mlcore.records.registry import Version
from mlcore.records.training import SAVED_BY_RUN_FN, Search, Trained, Transformed
from mlcore.records.validation import SCHEMA, Validated
from mlcore.registry.log import Registry
from mlcore.runs.run import Run
from mlcore.storage import Location, locate

if TYPE_CHECKING:
    from mlcore.learners.tuning.search import Proposal

log = logging.getLogger("mlcore.learners.tfx.steps")


def transform(run: Run, folder: Location) -> Transformed:
    from mlcore.learners.tfx.transforming import transform_module

    config, validated, module = run.config, run.output("validate", Validated), _module(run)
    # Even without a preprocessing_fn, so that a module that cannot be imported fails before the work.
    module.load()
    user_schema = schema.parse_schema(run.plan.attachments.get(config.validation.schema_file or "", ""))
    return transform_module(
        module,
        schema.read_schema(validated.files / SCHEMA),
        [feature.name for feature in user_schema.feature],
        splits_of(run),
        folder,
    )


def search(run: Run, trials: Location) -> Search:
    config, module, transformed = run.config, _module(run), run.output("transform", Transformed)
    assert config.tune
    with fn_args_of(module, transformed, base=None) as arguments:
        if run.plan.defines("tuner_fn"):
            return run_tuner(module, arguments, trials)
        # KerasTuner settles on a Keras when it is imported.
        module.load()
        from mlcore.learners.tuning import search as searching
        from mlcore.learners.tuning.space import Space

        def score_trial(proposal: "Proposal") -> float | None:
            steps = arguments.train_steps and proposal.steps(arguments.train_steps)
            with trained_model(module, replace(arguments, train_steps=steps), proposal.values, logs=None) as saved:
                require_saved(module, saved)
                model = inspected(run, locate(saved))
                scored = score(model, labelled(run, "eval"), config.weight, user_metrics(run.plan))
            return compute_metrics(scored).get(proposal.metric)

        return searching.search(config, transformed.value.label, Space(config.tune.space), score_trial, trials)


def train(run: Run, folder: Location) -> Trained | None:
    if place()[1] == 1:
        divide_cpu(run.config.train.workers)
    module, training, transformed = _module(run), Training.of(run), run.output("transform", Transformed)
    base, start_reason = _base(run)
    log.info("train: %s", start_reason)
    with (
        fn_args_of(module, transformed, run.workspace.home / base.model if base else None) as arguments,
        (folder / "logs").staged() as logs,
        trained_model(module, arguments, training.hyperparameters, logs) as saved,
    ):
        worker, _ = place()
        if worker > 0:
            return None
        require_saved(module, saved)
        (folder / SAVED_BY_RUN_FN).copy_whole(locate(saved), "saved_model.pb")
    return Trained(
        checkpoints=[],
        metric="latest",
        settings=RunFnLearner().planned(training).settings,
        base_model=base.number if base else None,
        start_reason=start_reason,
        stop_reason="run_fn returned.",
        trained_rows=joined_rows([_trained_rows(run), *(base.trained_rows if base else [])]),
    )


def _module(run: Run) -> TrainerModule:
    assert run.plan.module
    return TrainerModule(run.plan.module, run.config)


def _base(run: Run) -> tuple[Version | None, str]:
    number = run.plan.base_model
    if number is None:
        return None, f"Cold start. {run.plan.base_reason}".strip()
    version = Registry(run.workspace).state().versions[number]
    spec = ModelSpec.read_if_present(run.workspace.home / version.model / SPEC_FILE)
    if spec is None or spec.call is None:
        return None, f"Cold start: version {number} has been removed, or was not saved by a run_fn."
    if obstacle := spoils_the_test(run, number):
        return None, f"Cold start, not from version {number}: {obstacle}."
    return version, f"fn_args.base_model is version {number}."


def _trained_rows(run: Run) -> TrainedRows:
    """The gate has to know if the model has trained on the eval split too."""
    data = run.output("transform", Transformed).value
    if "eval" not in (run.config.train.train_splits or []):
        return data.trained_rows
    return trained_rows_of(data.rule, run.output("validate", Validated).value.partitions, ("train", "eval"))


if __name__ == "__main__":
    serve({"transform": transform, "search": search, "train": train})
