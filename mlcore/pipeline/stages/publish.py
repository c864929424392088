"""Records the version and, if it goes live, has every target serve it."""

from mlcore.pipeline.stages.rejudge import bring_verdict_up_to_date
from mlcore.pipeline.targets import align_targets
from mlcore.records.registry import LogEntry, Published
from mlcore.registry.announcements import promotion_to_report
from mlcore.registry.candidate import candidate, current_verdict, reason_run_cannot_serve
from mlcore.registry.log import Registry
from mlcore.registry.promotion import entry_for
from mlcore.registry.state import State
from mlcore.registry.targets.serving_folder import model_location
from mlcore.runs.run import Run
from mlcore.storage.outputs import Output


def publish(run: Run) -> Output[Published]:
    registry = Registry(run.workspace)
    connected = run.config.placement("publish").launcher_settings.takes_secrets

    def decide(state: State) -> LogEntry | None:
        # The entry is appended only if the log is still in this state, so the verdict is on the model that it replaces.
        bring_verdict_up_to_date(run, state, refresh=connected)
        version = candidate(run, state, current_verdict(run))
        return entry_for(
            state, version, reason_run_cannot_serve(run, state, version) is None, run.plan.created, run.answer()
        )

    _, appended = registry.change(decide)
    align_targets(run.config, registry)
    published = outcome(run, claim=False)
    return Output(key=str(published.version), value=published, files=run.folder, cached=appended is None)


def outcome(run: Run, *, claim: bool) -> Published:
    """What has become of a published model by now. It is read from the log, so that every try says the same.

    `claim` settles that this run, and no other, reports the promotion that it names.
    """
    state, evaluation = Registry(run.workspace).state(), current_verdict(run)
    version = candidate(run, state, evaluation)
    announced = promotion_to_report(run, state, version.number, claim=claim)
    went_live = announced == version.number
    status, recorded = state.status(version.number), state.versions[version.number]
    # The reason may have gone since the version was recorded, as when a pin is lifted.
    why_not = reason_run_cannot_serve(run, state, version) or "Not served. Run again to have it served."
    return Published(
        version=version.number,
        status=status,
        reason=recorded.reason if went_live and status == "live" else f"{version.reason.rstrip('.')}. {why_not}",
        went_live=went_live,
        announced=announced,
        evaluation=recorded.outputs["evaluate"] if went_live else evaluation.key,
        model_path=str(model_location(run.workspace, recorded)),
    )
