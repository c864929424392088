"""What the person on call can do from the Models page."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from airflow.api.common.trigger_dag import trigger_dag
from airflow.assets.manager import asset_manager
from airflow.models.asset import AssetModel
from airflow.utils.session import create_session
from airflow.utils.types import DagRunTriggeredByType
from sqlalchemy import select

from mlcore.config import Pipeline
from mlcore.errors import ConfigError
from mlcore.pipeline.commands import intervene
from mlcore.pipeline.targets import align_targets
from mlcore.registry.log import Registry
from mlcore_airflow.assets import live_event, live_model
from mlcore_airflow.ui.catalog import Listing
from mlcore_airflow.ui.outcomes import Outcome
from mlcore_airflow.ui.overview import Overview, settings_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Action:
    label: str
    effect: str
    """What the person confirms. It names the versions or the day, so a confirmation holds for those alone."""
    perform: Callable[[str, str], object]
    """Takes the person's name and reason."""


def actions_for(listing: Listing, overview: Overview) -> dict[str, Action]:
    """Those that make sense as things stand, by their name in the address."""
    state, last, actions = overview.state, overview.last, {}
    live, fallback = state.live, state.fallback

    def performing(intervention: Callable[..., object], *arguments: object) -> Callable[[str, str], None]:
        def perform(by: str, reason: str) -> None:
            with _announcing(listing):
                intervention(_settings(listing), *arguments, reason=reason, by=by)

        return perform

    def accept(by: str, reason: str) -> None:
        assert last
        conf = {**last.form, "accept": True, "accept_reason": reason}
        trigger_dag(listing.dag_id, triggered_by=DagRunTriggeredByType.UI, triggering_user_name=by, conf=conf)

    def update_targets(by: str, reason: str) -> None:
        log.info("%s updates the targets of %s: %s", by, listing.name, reason)
        align_targets(_settings(listing), Registry(listing.workspace))

    if behind := " and ".join(overview.targets_behind):
        actions["update-targets"] = Action("Update the targets", f"{behind} will serve version {live}.", update_targets)
    if last and last.acceptable:
        paused = " The DAG is paused, so the run starts only once it is unpaused." * listing.paused
        actions["accept"] = Action("Accept the day and run again", _effect_of_accepting(last) + paused, accept)
    if fallback:
        effect = f"Version {live} is withdrawn, and version {fallback} is served. DAGs that wait for the model rerun."
        actions["rollback"] = Action("Roll back", effect, performing(intervene.rollback, fallback))
    if live and state.rollbacks and (withdrawn := max(state.rollbacks[-1].entry.withdrawn)) > live:
        effect = f"Version {withdrawn} is served again, in place of version {live}."
        actions["undo-rollback"] = Action("Undo the rollback", effect, performing(intervene.undo_rollback))
    if state.pin:
        effect = f"The next model that passes the gate replaces version {live}."
        actions["unpin"] = Action("Unpin", effect, performing(intervene.unpin))
    elif live:
        effect = f"Version {live} stays live until it is unpinned. Runs go on recording versions."
        actions["pin"] = Action("Pin", effect, performing(intervene.pin))
    return actions


def _effect_of_accepting(stopped: Outcome) -> str:
    form = stopped.form
    sentences = [
        f"The data of {stopped.date} is taken as real, and a new run trains on it.",
        "It gets the stopped run's form values." if stopped.dag_run else "It has the DAG's settings, with no `--set`.",
        "The gate is skipped, as it was in that run." if form.get("skip_gate") else "The gate still applies.",
        "The model will not go live." if form.get("promote") == "no" else "",
    ]
    return " ".join(filter(None, sentences))


def _settings(listing: Listing) -> Pipeline:
    if config := settings_of(listing):
        return config
    raise ConfigError(f"No run is stored in {listing.workspace.home}. Use the `mlcore` command.")


@contextmanager
def _announcing(listing: Listing) -> Iterator[None]:
    """Send the asset event if the live version changes, even where a target then fails to follow."""
    registry = Registry(listing.workspace)
    before = registry.state().live
    try:
        yield
    finally:
        live = registry.state().live_version
        if live and live.number != before:
            with create_session(scoped=False) as session:
                query = select(AssetModel).where(AssetModel.uri == live_model(listing.name).uri)
                for asset in session.scalars(query).all():
                    extra = live_event(listing.workspace, live)
                    asset_manager.register_asset_change(asset=asset, extra=extra, source_is_api=True, session=session)
