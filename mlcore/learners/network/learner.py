"""The learner of Keras networks: mlcore's own, for tables and forecasts, and the user's `build_model`."""

import functools
import itertools
import logging
import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from mlcore.learners.base import Learner
from mlcore.learners.network.models import architecture
from mlcore.learners.network.recipe import design_of, refit_schedule, schedule_of, with_hyperparameters
from mlcore.learners.training import Folders, Model, Training, criterion_of, examples_of
from mlcore.records.design import Design
from mlcore.records.training import Checkpoint, ExampleFile, Selected, Trained, Transformed
from mlcore.registry.log import Registry
from mlcore.runs.run import Run
from mlcore.storage import Location
from mlcore.storage.outputs import Output

if TYPE_CHECKING:
    from mlcore.learners.network.blending import Candidates
    from mlcore.learners.network.distribution import Cluster
    from mlcore.learners.network.loop import TrainingJob
    from mlcore.learners.network.models.network import Network
    from mlcore.learners.network.warm_start import Base
    from mlcore.serving.export.writing import Predictor

log = logging.getLogger(__name__)


class NetworkLearner(Learner):
    def planned(self, training: Training) -> Trained:
        return self._prepared(training)[1]

    def fit(self, training: Training, folders: Folders) -> Trained | None:
        from mlcore.learners.network import loop
        from mlcore.learners.network.checkpoints import Checkpoints
        from mlcore.learners.network.distribution import cluster_of, peers_watched

        with peers_watched():
            cluster = cluster_of(training.run.config, training.run.plan.code)
            job, planned = self._prepared(training)
            if folders.output:
                log.info("train: %s", planned.start_reason)
            job = replace(job, candidates=self.candidates(training, folders, cluster))
            logs = folders.output and folders.output / "logs"
            history, stop_reason = loop.fit(job, cluster, Checkpoints(folders.checkpoints), logs)
        cold_steps = planned.cold_steps or history[-1].step
        done = {"checkpoints": history, "stop_reason": stop_reason, "cold_steps": cold_steps}
        return planned.model_copy(update=done) if cluster.is_chief else None

    def refit(self, training: Training, held_out: Model, folder: Location) -> tuple[Checkpoint, Design | None]:
        from mlcore.learners.network import loop
        from mlcore.learners.network.checkpoints import Checkpoints
        from mlcore.learners.network.distribution import alone

        job = _refit_job(training, held_out)
        return loop.fit(job, alone(), Checkpoints(folder))[0][-1], job.design

    def restore(self, run: Run, trained: Output[Trained], checkpoint: Checkpoint) -> "Predictor":
        from mlcore.learners.network import weights
        from mlcore.learners.network.checkpoints import Checkpoints

        network = _network(run, trained.value)
        arrays = Checkpoints(run.workspace.checkpoints(trained.key)).load(checkpoint)
        weights.restore("model", network.model.variables, arrays)
        return network

    def parts(self, run: Run, planned: Trained) -> list[dict[str, Any]]:
        return [
            {"layer": each.name, "type": type(each).__name__, "parameters": each.count_params() if each.built else 0}
            for each in _network(run, planned).model.layers
        ]

    def candidates(self, training: Training, folders: Folders, cluster: "Cluster") -> "Candidates | None":
        """The finished models that each checkpoint is blended with."""
        return None

    def more_settings(self, run: Run) -> dict[str, Any]:
        """For the training's record, besides the network's."""
        return {}

    def _prepared(self, training: Training) -> tuple["TrainingJob", Trained]:
        job, planned = _prepared(training)
        return job, planned.model_copy(update={"settings": planned.settings | self.more_settings(training.run)})


def _network(run: Run, trained: Trained) -> "Network":
    from mlcore.learners.network.models.network import Network

    assert trained.design
    return Network(trained.design, run.plan.module, home=run.workspace.home.url)


def _prepared(training: Training) -> tuple["TrainingJob", Trained]:
    """The loop's job, and as much of its record as is known before the first step."""
    from mlcore.data.ingest.split_rules import joined_rows

    job, base, start_reason = _cold_job(training), None, "A trial starts cold."
    if training.trial_share is None:
        job, base, start_reason = _warmed(training.run, job)
    return job, Trained(
        checkpoints=[],
        metric=job.criterion.metric,
        settings={
            **job.design.model_dump(include={"type", "hidden_units", "dropout", "embedding_sizes", "hyperparameters"}),
            **job.schedule.model_dump(exclude={"rows"}),
        },
        design=job.design,
        cold_steps=base.trained.cold_steps if base else 0,
        base_model=base.version if base else None,
        start_reason=start_reason,
        trained_rows=joined_rows([job.examples.data.trained_rows, *(base.trained.trained_rows if base else [])]),
    )


def _cold_job(training: Training) -> "TrainingJob":
    from mlcore.evaluation.user_metrics import user_metrics
    from mlcore.learners.network.loop import TrainingJob

    run = training.run
    config, user_values = with_hyperparameters(run.config, training.hyperparameters)
    examples, kind = examples_of(run), run.plan.network_type
    data, defaults = examples.data, architecture(config.task, kind).defaults(config)
    schedule = schedule_of(config, data.rows["train"], defaults)
    return TrainingJob(
        config=config,
        design=design_of(kind, config, run.plan.module, data, defaults, user_values),
        schedule=schedule.model_copy(update={"steps": math.ceil(schedule.steps * (training.trial_share or 1))}),
        examples=examples,
        criterion=criterion_of(run),
        code=run.plan.module,
        home=run.workspace.home.url,
        metrics=user_metrics(run.plan),
    )


def _warmed(run: Run, job: "TrainingJob") -> tuple["TrainingJob", "Base | None", str]:
    """The job changed to continue from the plan's base model, if it can, and a sentence on how training starts."""
    from mlcore.data.ingest.split_rules import covers
    from mlcore.learners.network import warm_start
    from mlcore.learners.trained_on import spoils_the_test

    number = run.plan.base_model
    if number is None:
        return job, None, f"Cold start. {run.plan.base_reason}".strip()
    base = _base(run, number)
    if base is None:
        return job, None, f"Cold start: the checkpoint of version {number} has been removed."
    data = job.examples.data
    obstacle = warm_start.obstacle(base, job.design, data.rule, run.plan.defines("preprocessing_fn"))
    if obstacle := obstacle or spoils_the_test(run, number):
        return job, None, f"Cold start, not from version {number}: {obstacle}."
    defaults = architecture(job.config.task, job.design.type).defaults(job.config)
    warmed = replace(
        job,
        design=warm_start.continued(base, job.design),
        schedule=schedule_of(job.config, data.rows["train"], defaults, base.trained.cold_steps),
        initialise=functools.partial(warm_start.load_base, base, job.examples.graph),
    )
    files, seen = data.files["train"], base.trained.trained_rows
    old, new = ([file for file in files if covers(seen, file.days) == is_old] for is_old in (True, False))
    return _replaying(run, warmed, old, new) or warmed, base, f"Warm start from version {number}."


def _replaying(run: Run, job: "TrainingJob", old: list[ExampleFile], new: list[ExampleFile]) -> "TrainingJob | None":
    from mlcore.learners.network.replay import replayed

    found = replayed(job.schedule, old, new, [job.config.train.seed, run.plan.date.toordinal()])
    return replace(job, schedule=found[0], examples=job.examples.with_training_files(found[1])) if found else None


def _refit_job(training: Training, held_out: Model) -> "TrainingJob":
    from mlcore.learners.network import warm_start, weights
    from mlcore.learners.network.checkpoints import Checkpoints

    run, job, trained = held_out.run, _cold_job(training), held_out.trained.value
    transformed, store = (
        run.output("transform", Transformed),
        Checkpoints(run.workspace.checkpoints(held_out.trained.key)),
    )
    base = warm_start.Base(0, trained, transformed.value.rule, store, held_out.checkpoint, transformed.files / "graph")
    if transformed.key == training.run.output("transform", Transformed).key:
        assert trained.design
        arrays = store.load(held_out.checkpoint)
        job = replace(
            job, design=trained.design, initialise=lambda it: weights.restore("model", it.model.variables, arrays)
        )
    elif not warm_start.obstacle(base, job.design, base.rule, run.plan.defines("preprocessing_fn")):
        initialise = functools.partial(warm_start.load_base, base, job.examples.graph)
        job = replace(job, design=warm_start.continued(base, job.design), initialise=initialise)
    data, old_rows = job.examples.data, transformed.value.rows["train"]
    if job.initialise is None:
        steps = (trained.cold_steps if trained.base_model else held_out.checkpoint.step) * data.rows["train"] / old_rows
        return replace(job, schedule=job.schedule.model_copy(update={"steps": math.ceil(steps)}))
    schedule, repeats = refit_schedule(job.schedule, old_rows, held_out.checkpoint.epoch)
    job, files = replace(job, schedule=schedule), data.files["train"]
    if run.config.forecast:  # Its files are divided by series, so the last ones are not the newest.
        return job
    new = [
        file
        for file, end in zip(files, itertools.accumulate(each.rows for each in files), strict=True)
        if end > old_rows
    ]
    if trained.base_model and (shorter := _replaying(run, job, files[: len(files) - len(new)], new)):
        return shorter
    return replace(job, examples=job.examples.with_training_files(files + new * (repeats - 1)))


def _base(run: Run, number: int) -> "Base | None":
    from mlcore.learners.network.checkpoints import Checkpoints
    from mlcore.learners.network.warm_start import Base

    workspace = run.workspace
    keys = Registry(workspace).state().versions[number].outputs
    transformed = workspace.outputs("transform", Transformed).find_trimmed(keys["transform"])
    trained = workspace.outputs("train", Trained).find_trimmed(keys["train"])
    selected = workspace.outputs("select", Selected).find(keys["select"])
    store = Checkpoints(workspace.checkpoints(keys["train"]))
    if not (transformed and trained and selected and (store.folder / selected.value.checkpoint.file).exists()):
        return None
    rule, graph = transformed.value.rule, transformed.files / "graph"
    return Base(number, trained.value, rule, store, selected.value.checkpoint, graph)
