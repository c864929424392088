"""Asks a person before a model goes live."""

import datetime as dt
from typing import Any

from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.sdk import Context, Param

from mlcore.config.gate import Approval
from mlcore.evaluation.wording import comparison_markdown, escaped
from mlcore.records.registry import Answer
from mlcore.registry.candidate import candidate, current_verdict
from mlcore.registry.log import Registry
from mlcore.registry.promotion import reason_not_to_serve
from mlcore.report.standing import Standings
from mlcore_airflow.form import trigger_params
from mlcore_airflow.links import ReportLink, report_url
from mlcore_airflow.operators.base import PipelineOperator
from mlcore_airflow.operators.planning import NOT_APPROVED, planned_run
from mlcore_airflow.pipelines import PipelineSource, load_pipeline


class ApproveModelOperator(PipelineOperator, ApprovalOperator):
    """Shows the gate's comparison under Required Actions, if the model passed and may go live.

    A refusal, or no answer within `gate.approval.timeout_hours`, fails nothing: publish records the model and does
    not serve it. Keywords of `ApprovalOperator`, such as `assigned_users` and `notifiers`, are passed on.
    """

    step = "approve"
    operator_extra_links = (ReportLink(),)

    def __init__(self, *, config: PipelineSource, **kwargs: Any) -> None:
        pipeline = load_pipeline(config)
        asking = {
            "subject": f"Should this {pipeline.name} model go live?",
            "response_timeout": dt.timedelta(hours=(pipeline.gate.approval or Approval()).timeout_hours),
        }
        super().__init__(config=pipeline, **{**asking, **kwargs})

    @property
    def serialized_params(self) -> dict[str, Any]:
        """The approver's form. Airflow would show the trigger form's fields, which change nothing here."""
        reason = Param("", "Kept with the version.", schema={"type": ["string", "null"], "title": "Reason"})
        fields = {name: field for name, field in super().serialized_params.items() if name not in trigger_params()}
        return {"reason": {**reason.serialize(), "source": "task"}, **fields}

    def execute(self, context: Context) -> None:
        with self.running():
            run = planned_run(self, context)
            if not run.plan.promote:
                self.log.info("Nobody is asked: this run may not promote its model.")
                return
            run.withhold(NOT_APPROVED)
            evaluation, state = current_verdict(run), Registry(run.workspace).state()
            if not evaluation.value.passed:
                self.log.info("Nobody is asked: the gate rejected the model.")
                return
            if why_not := reason_not_to_serve(state, candidate(run, state, evaluation), promote=True):
                self.log.info("Nobody is asked. %s", why_not)
                return
            # Set after Airflow has rendered the templates, so that names from the data stay text.
            report = report_url(context["dag"].dag_id, run.config.name, context["run_id"])
            lead = f"Trained on data up to {run.plan.date}. [Open the report]({report})."
            warnings = [f"**{escaped(each)}**" for each in Standings(state).for_approver(run.date)]
            self.body = "\n\n".join([lead, *warnings, comparison_markdown(evaluation.value)])
        super().execute(context)

    def execute_complete(self, context: Context, event: dict[str, Any]) -> dict[str, Any]:
        person = (event.get("responded_by_user") or {}).get("name")
        # An option that Airflow chose by default at the timeout comes from no person.
        approved = person is not None and event.get("chosen_options") == [self.APPROVE]
        with self.running():
            run = planned_run(self, context)
            why = str((event.get("params_input") or {}).get("reason") or "").strip()
            time = event.get("responded_at") or dt.datetime.now(dt.UTC)
            run.record_answer(Answer(approved=approved, by=person, time=time, reason=why))
            if approved:
                self.log.info("Approved by %s.", person)
                run.release()
            else:
                reason = f"{person} refused it. {why}".strip() if person else "nobody approved it in time."
                self.log.info("The model will not be served: %s", reason)
                run.withhold(reason)
        return {"approved": approved, "by": person}
