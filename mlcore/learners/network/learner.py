"""The learner of Keras networks: mlcore's own, for tables and forecasts, and the user's `build_model`."""

import logging
from typing import TYPE_CHECKING, Any

from mlcore.learners.base import Fitted, Init, Learner, Work
from mlcore.learners.network.models import architecture
from mlcore.learners.network.recipe import TrainingJob, design_of, schedule_of
from mlcore.records.model import Design
from mlcore.records.training import Trained

if TYPE_CHECKING:
    from mlcore.learners.dataset import Dataset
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

    def cold_job(self, train: "Dataset") -> TrainingJob:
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

    def _prepared(self, train: "Dataset", init: Init | None) -> tuple[TrainingJob, Trained]:
        """The loop's job, and as much of its record as is known before the first step."""
        from mlcore.learners.network.warm_start import reason_to_start_cold, refit_job, warm_job

        job, start = self.cold_job(train), dict[str, Any]()
        if init:
            reason = reason_to_start_cold(init.model, job, "preprocessing_fn" in self.setup.defined)
            if init.is_refit:
                job = refit_job(job, init, can_continue=reason is None)
            elif reason:
                start = {"start_reason": f"Cold start, not from version {init.version}: {reason}."}
            else:
                job = warm_job(job, init)
                start = {"start_reason": f"Warm start from version {init.version}.", "base_model": init.version}
                start["cold_steps"] = init.model.record.cold_steps
        return job, job.record.model_copy(update=start)
