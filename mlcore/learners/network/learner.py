"""The learner of Keras networks: mlcore's own, for tables and forecasts, and the user's `build_model`."""

import functools
import itertools
import logging
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from mlcore.learners.base import Fitted, Init, Learner, Work
from mlcore.learners.network.models import architecture
from mlcore.learners.network.recipe import design_of, refit_schedule, schedule_of
from mlcore.records.design import Design
from mlcore.records.training import ExampleFile, Trained

if TYPE_CHECKING:
    from mlcore.learners.dataset import Dataset
    from mlcore.learners.network.loop import TrainingJob
    from mlcore.learners.network.models.network import Network

log = logging.getLogger(__name__)


class NetworkLearner(Learner):
    trains_in_steps = True

    def planned(self, train: "Dataset", init: Init | None) -> Trained:
        return self._prepared(train, init)[1]

    def fit(self, train: "Dataset", valid: "Dataset | None", init: Init | None, work: Work) -> Fitted:
        from mlcore.learners.network import loop

        cluster, (job, planned) = self.setup.cluster, self._prepared(train, init)
        if planned.start_reason:
            log.info("train: %s", planned.start_reason)
        last_step, stop_reason = loop.fit(job, valid, cluster, work)
        return self.fitted(train, planned, work, stop_reason=stop_reason, cold_steps=planned.cold_steps or last_step)

    def restore(self, model: Fitted) -> "Network":
        from mlcore.learners.network import weights

        network = self._network(model.record.design)
        weights.restore("model", network.model.variables, model.arrays)
        return network

    def parts(self, train: "Dataset") -> list[dict[str, Any]]:
        return [
            {"layer": each.name, "type": type(each).__name__, "parameters": each.count_params() if each.built else 0}
            for each in self._network(self.planned(train, None).design).model.layers
        ]

    def cold_job(self, train: "Dataset") -> "TrainingJob":
        from mlcore.learners.network.loop import TrainingJob

        setup, config = self.setup, self.setup.tuned
        kind = setup.config.network_type(setup.defined)
        defaults = architecture(config.task, kind).defaults(config)
        own_values = {name: value for name, value in setup.hyperparameters.items() if "." not in name}
        schedule = schedule_of(config, train.rows, defaults)
        return TrainingJob(
            setup=setup,
            design=design_of(kind, config, setup.module, train, defaults, own_values),
            schedule=schedule.with_steps(schedule.steps * setup.share),
            train=train,
            criterion=self.criterion(train.label),
            code=setup.module,
        )

    def _network(self, design: Design | None) -> "Network":
        from mlcore.learners.network.models.network import Network

        assert design
        return Network(design, self.setup.module, home=self.setup.home)

    def _prepared(self, train: "Dataset", init: Init | None) -> tuple["TrainingJob", Trained]:
        """The loop's job, and as much of its record as is known before the first step."""
        from mlcore.learners.network.warm_start import reason_to_start_cold

        job, start = self.cold_job(train), dict[str, Any]()
        if init:
            reason = reason_to_start_cold(init.model, job, "preprocessing_fn" in self.setup.defined)
            if init.is_refit:
                job = _refit_job(job, init.model, can_continue=reason is None)
            elif reason:
                start = {"start_reason": f"Cold start, not from version {init.version}: {reason}."}
            else:
                job = _warm_job(job, init.model)
                start = {"start_reason": f"Warm start from version {init.version}.", "base_model": init.version}
                start["cold_steps"] = init.model.record.cold_steps
        return job, job.record.model_copy(update=start)


def _continued(job: "TrainingJob", base: Fitted) -> "TrainingJob":
    from mlcore.learners.network import warm_start

    initialise = functools.partial(warm_start.load_base, base, job.train.graph)
    return replace(job, design=warm_start.continued(base, job.design), initialise=initialise)


def _warm_job(job: "TrainingJob", base: Fitted) -> "TrainingJob":
    from mlcore.data.ingest.split_rules import covers

    config, seen = job.setup.tuned, base.record.trained_rows
    defaults = architecture(config.task, job.design.type).defaults(config)
    job = replace(_continued(job, base), schedule=schedule_of(config, job.train.rows, defaults, base.record.cold_steps))
    old, new = ([file for file in job.train.files if covers(seen, file.days) == is_old] for is_old in (True, False))
    return _replaying(job, old, new) or job


def _refit_job(job: "TrainingJob", held_out: Fitted, can_continue: bool) -> "TrainingJob":
    """The training files are the held-out model's, followed by the new ones."""
    from mlcore.learners.network import weights

    record, old_rows, files = held_out.record, held_out.train.rows, list(job.train.files)
    if held_out.train.graph.url == job.train.graph.url and record.design:
        job = replace(
            job,
            design=record.design,
            initialise=lambda it: weights.restore("model", it.model.variables, held_out.arrays),
        )
    elif can_continue:
        job = _continued(job, held_out)
    else:
        steps = record.cold_steps if record.base_model else held_out.checkpoint.step
        return replace(job, schedule=job.schedule.with_steps(steps * job.train.rows / old_rows))
    schedule, repeats = refit_schedule(job.schedule, old_rows, held_out.checkpoint.epoch)
    job = replace(job, schedule=schedule)
    if job.design.forecast:  # Its files are divided by series, so the last ones are not the newest.
        return job
    old_files = sum(end <= old_rows for end in itertools.accumulate(file.rows for file in files))
    if record.base_model and (shorter := _replaying(job, files[:old_files], files[old_files:])):
        return shorter
    return replace(job, train=job.train.with_files(files + files[old_files:] * (repeats - 1)))


def _replaying(job: "TrainingJob", old: list[ExampleFile], new: list[ExampleFile]) -> "TrainingJob | None":
    from mlcore.learners.network.replay import replayed

    found = replayed(job.schedule, old, new, [job.setup.tuned.train.seed, job.setup.date.toordinal()])
    return replace(job, schedule=found[0], train=job.train.with_files(found[1])) if found else None
