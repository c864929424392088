"""Records the version and, if it goes live, has every target serve it."""

from mlcore.errors import OutdatedVerdictError
from mlcore.records.registry import LogEntry, Published
from mlcore.registry.announcements import promotion_to_report
from mlcore.registry.candidate import candidate, obstacle_for, outdated, standing_verdict
from mlcore.registry.log import Registry
from mlcore.registry.promotion import entry_for
from mlcore.registry.state import State
from mlcore.registry.targets import align_targets
from mlcore.registry.targets.serving_folder import model_location
from mlcore.runs.run import Run
from mlcore.storage.outputs import Output


def publish(run: Run) -> Output[Published]:
    registry, evaluation = Registry(run.workspace), standing_verdict(run)
    connected = run.config.placement("publish").launcher_settings.takes_secrets

    def decide(state: State) -> LogEntry | None:
        if reason := outdated(run, state, refresh=connected):
            raise OutdatedVerdictError(f"{reason} The rejudge stage has to run before it is published.")
        version = candidate(run, state, evaluation)
        return entry_for(state, version, obstacle_for(run, state, version) is None, run.plan.created, run.answer())

    _, appended = registry.change(decide)
    align_targets(run.config, registry)
    published = outcome(run, claim=False)
    return Output(key=str(published.version), value=published, files=run.folder, cached=appended is None)


def outcome(run: Run, *, claim: bool) -> Published:
    """What has become of a published model by now. It is read from the log, so that every try says the same.

    `claim` settles that this run, and no other, reports the promotion that it names.
    """
    state, evaluation = Registry(run.workspace).state(), standing_verdict(run)
    version = candidate(run, state, evaluation)
    announced = promotion_to_report(run, state, version.number, claim=claim)
    went_live = announced == version.number
    status, recorded = state.status(version.number), state.versions[version.number]
    # An obstacle may have gone since the version was recorded, as when a pin is lifted.
    hindrance = obstacle_for(run, state, version) or "Not served. Run again to have it served."
    return Published(
        version=version.number,
        status=status,
        reason=recorded.reason if went_live and status == "live" else f"{version.reason.rstrip('.')}. {hindrance}",
        went_live=went_live,
        announced=announced,
        evaluation=recorded.outputs["evaluate"] if went_live else evaluation.key,
        model_path=str(model_location(run.workspace, recorded)),
    )
