"""Gathers whatever a run has produced, and writes it as one HTML file."""

from mlcore.records.data import last_day_of
from mlcore.records.evaluation import CURVES_FILE, IMPORTANCE_FILE, Curves, Evaluation, Importance
from mlcore.records.report import Plots
from mlcore.records.run import RunResult
from mlcore.records.training import Exported, Refitted, Selected, Trained, Transformed
from mlcore.records.validation import Validated
from mlcore.registry.candidate import served_output
from mlcore.registry.log import Registry
from mlcore.report import views
from mlcore.report.header import header_of
from mlcore.report.rendering import render
from mlcore.report.standing import Standings
from mlcore.runs.run import Run
from mlcore.storage.fingerprints import fingerprint
from mlcore.storage.outputs import Output, R
from mlcore.validation.acceptances import acceptances_on
from mlcore.validation.summary import validation_summary

PLOTS_REVISION = 1


def write_report(run: Run, result: RunResult | None = None) -> None:
    """Write `run.report`, for a run that ended, failed or is under way. `result` is one that is not stored yet."""
    failure, result, summary = run.failure(), result or run.result(), validation_summary(run)
    validated, transformed = _value(run.find("validate", Validated)), _value(run.find("transform", Transformed))
    trained, selected = run.find("train", Trained), run.find("select", Selected)
    evaluated = _deciding_evaluation(run, result)
    evaluation = _value(evaluated)
    curves = Curves.read_if_present(evaluated.files / CURVES_FILE) if evaluated else None
    page = render(
        "report.html",
        plan=run.plan,
        config=run.config,
        header=header_of(run, result, Standings(Registry(run.workspace).state())),
        failure=failure,
        result=result,
        summary=summary,
        validated=validated,
        transformed=transformed,
        trained=_value(trained),
        selected=_value(selected),
        refitted=_value(run.find("refit", Refitted)),
        trained_through=run.find("export", Exported) and last_day_of(served_output(run).value.trained_rows),
        evaluation=evaluation,
        importance=Importance.read_if_present(evaluated.files / IMPORTANCE_FILE) if evaluated else None,
        confusion=curves and curves.confusion,
        tags=curves and curves.tags,
        plots=_plots(run, trained, selected, evaluated.key if evaluated else None, curves) if trained else Plots(),
        days=views.days_of(run.plan, summary, validated, transformed.rule if transformed else None),
        acceptances=acceptances_on(run.workspace, run.plan.accepted),
        stages=run.stages(),
    )
    run.report.write_bytes(page.encode(errors="replace"))


def _value(output: Output[R] | None) -> R | None:
    return output.value if output else None


def _deciding_evaluation(run: Run, result: RunResult | None) -> Output[Evaluation] | None:
    """Publish may have judged the model again."""
    if result:
        return run.workspace.outputs("evaluate", Evaluation).find(result.evaluation)
    return run.find("evaluate", Evaluation)


def _plots(
    run: Run, trained: Output[Trained], selected: Output[Selected] | None, evaluated: str | None, curves: Curves | None
) -> Plots:
    def draw() -> Plots:
        from mlcore.report.plots import evaluation_charts, training_charts

        chosen = selected.value.checkpoint if selected else None
        return Plots(
            training=training_charts(trained.value.checkpoints, trained.value.metric, chosen),
            evaluation=evaluation_charts(curves) if curves else [],
        )

    key = fingerprint(PLOTS_REVISION, trained.key, selected and selected.key, evaluated)
    return run.workspace.outputs("plots", Plots).obtain(key, lambda _: draw()).value
