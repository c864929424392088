"""What the person on call can do from the Models page. Each action can be asked for twice, and is done once."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from airflow.api.common.trigger_dag import trigger_dag
from airflow.assets.manager import asset_manager
from airflow.exceptions import DagRunAlreadyExists
from airflow.models.asset import AssetModel
from airflow.utils.session import create_session
from airflow.utils.types import DagRunTriggeredByType
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from mlcore.config import Pipeline
from mlcore.errors import ConfigError
from mlcore.pipeline.commands import intervene
from mlcore.pipeline.targets import align_targets
from mlcore.registry.log import Registry
from mlcore.storage.fingerprints import fingerprint
from mlcore_airflow.assets import live_event, live_model
from mlcore_airflow.ui.catalog import Listing
from mlcore_airflow.ui.outcomes import Outcome
from mlcore_airflow.ui.overview import Overview

log = logging.getLogger(__name__)
UPDATE_TARGETS = "update-targets"


@dataclass(frozen=True)
class Action:
    label: str
    effect: str
    """What the person confirms. It names the versions or the day, so a confirmation holds for those alone."""
    perform: Callable[..., object]
    """Takes the person's name and reason."""
    may_try: bool = False
    """Whether it also takes `traffic` or `shadow`."""
    approves: bool = False
    """Whether it takes the place of an approval, which not everyone who can trigger a run may give."""


def actions_for(listing: Listing, overview: Overview) -> dict[str, Action]:
    """Those that make sense as things stand, by their name in the address."""
    state, actions = overview.state, {}
    live, fallback, trial = state.live, state.fallback, state.trial

    def settings() -> Pipeline:
        if overview.config is None:
            raise ConfigError(f"No run is stored in {listing.workspace.home}. Use the `mlcore` command.")
        return overview.config

    def performing(intervention: Callable[..., object], *arguments: object) -> Callable[..., None]:
        def perform(by: str, reason: str, **options: object) -> None:
            with _announcing(listing):
                intervention(settings(), *arguments, reason=reason, by=by, **options)

        return perform

    def update_targets(by: str, reason: str) -> None:
        log.info("%s updates the targets of %s: %s", by, listing.name, reason)
        align_targets(settings(), Registry(listing.workspace))

    if behind := " and ".join(overview.targets_behind):
        actions[UPDATE_TARGETS] = Action("Update the targets", f"{behind} will serve version {live}.", update_targets)
    if stopped := overview.stopped:
        effect = _effect_of_accepting(stopped, listing.paused)
        actions["accept"] = Action("Accept the day and run again", effect, partial(_accept, listing, stopped))
    if trial:
        effect = f"The trial of version {trial.version} ends, and version {live} answers every request."
        actions["end-trial"] = Action("End the trial", effect, performing(intervene.rollback, live))
    if fallback:
        effect = f"Version {live} is withdrawn, and version {fallback} is served. DAGs that wait for the model rerun."
        effect += f" The trial of version {trial.version} ends." if trial else ""
        actions["rollback"] = Action("Roll back", effect, performing(intervene.rollback, fallback))
    for undone in state.rollbacks[-1:]:
        if undone.entry.live == live and undone.replaced not in state.removed:
            effect = f"Version {undone.replaced} is served again, in place of version {live}."
            perform = performing(intervene.undo_rollback, undone.replaced)
            actions["undo-rollback"] = Action("Undo the rollback", effect, perform)
    if state.pin:
        effect = f"The next model that passes the gate replaces version {live}."
        actions["unpin"] = Action("Unpin", effect, performing(intervene.unpin))
    elif live:
        effect = f"Version {live} stays live until it is unpinned. Runs go on recording versions."
        actions["pin"] = Action("Pin", effect, performing(intervene.pin))
    for number in state.versions.keys() - state.removed:
        if state.status(number) == "passed":
            actions[f"promote-{number}"] = _promotion(overview, number, performing(intervene.promote, number))
    return actions


def _promotion(overview: Overview, number: int, perform: Callable[..., None]) -> Action:
    state, answer = overview.state, overview.standings.last(number, "approved", "not approved")
    is_cleared = number in state.was_live or (answer and answer.kind == "approved")
    approves = bool(overview.config and overview.config.gate.approval and not is_cleared)
    sentences = [
        f"Version {number} is served{f' in place of version {state.live}, or tried beside it' if state.live else ''}.",
        "It is not judged again.",
        f"{answer.title}. {answer.explanation}" if answer else "Nobody has approved it." if approves else "",
        "The pin goes with the live version." if state.pin else "",
        f"This ends the present trial of version {state.trial.version}." if state.trial else "",
    ]
    return Action("Promote", " ".join(filter(None, sentences)), perform, state.live is not None, approves)


def _effect_of_accepting(stopped: Outcome, paused: bool) -> str:
    form = stopped.form
    sentences = [
        f"The data of {stopped.day_to_accept} is taken as real, and a new run starts for {stopped.date}.",
        "It gets the stopped run's form values." if stopped.dag_run else "It has the DAG's settings, with no `--set`.",
        "The gate is skipped, as it was in that run." if form.get("skip_gate") else "The gate still applies.",
        "The model will not go live." if form.get("promote") == "no" else "",
        "The DAG is paused, so the run starts only once it is unpaused." if paused else "",
    ]
    return " ".join(filter(None, sentences))


def _accept(listing: Listing, stopped: Outcome, by: str, reason: str) -> None:
    """The new run's id follows from the stopped one, so Airflow refuses a second."""
    conf = {**stopped.form, "accept": True, "accept_date": str(stopped.day_to_accept), "accept_reason": reason}
    run_id = f"accepted__{stopped.day_to_accept}__{fingerprint(stopped.run_id, stopped.time.isoformat())[:8]}"
    with suppress(DagRunAlreadyExists, IntegrityError):
        trigger_dag(
            listing.dag_id, triggered_by=DagRunTriggeredByType.UI, triggering_user_name=by, run_id=run_id, conf=conf
        )


@contextmanager
def _announcing(listing: Listing) -> Iterator[None]:
    """Send the asset event if the live version changes, even where a target then fails to follow."""
    registry = Registry(listing.workspace)
    before = registry.state().live
    try:
        yield
    finally:
        state = registry.state()
        # Two requests at once both see the change.
        claim = listing.workspace.registry / f"announcements/{state.last_change:08}.sent"
        if state.live_version and state.live != before and claim.create(b""):
            with create_session(scoped=False) as session:
                query = select(AssetModel).where(AssetModel.uri == live_model(listing.name).uri)
                for asset in session.scalars(query).all():
                    extra = live_event(listing.workspace, state.live_version)
                    asset_manager.register_asset_change(asset=asset, extra=extra, source_is_api=True, session=session)
