"""What `mlcore versions --json` and `mlcore.versions` say of a version."""

from typing import Any

from mlcore.records.model import SPEC_FILE, ModelSpec
from mlcore.registry.history import history_of
from mlcore.registry.lineage import sources_of
from mlcore.registry.state import State
from mlcore.registry.targets.serving_folder import model_location
from mlcore.runs.plan import Plan
from mlcore.storage import Location
from mlcore.storage.workspace import Workspace

_INTERNAL = {"number", "passed", "model", "identity", "aliases", "run", "outputs", "trained_rows", "held_out"}


def describe_version(workspace: Workspace, state: State, number: int) -> dict[str, Any]:
    version, removed = state.versions[number], number in state.removed
    folder, history = workspace.home / version.run, history_of(state, number)
    plan = None if removed else Plan.read_if_present(folder / "plan.json")
    sources = [] if removed else sources_of(workspace, version) or []
    used = {(source.date, source.role) for source in sources if not source.inherited}
    partitions = [each for each in plan.partitions if each.files and (each.date, each.role) in used] if plan else []
    return {
        "version": number,
        "status": state.status(number),
        **version.model_dump(mode="json", exclude=_INTERNAL),
        "trained_through": version.trained_through and str(version.trained_through),
        "removed": removed,
        "pinned": state.is_pinned(number),
        "history": [event.model_dump(mode="json", exclude={"version"}, exclude_defaults=True) for event in history],
        "model_path": None if removed else model_location(workspace, version).url,
        "report_path": (folder / "report.html").url if plan else None,
        "data": [each.model_dump(mode="json", exclude={"files": {"__all__": {"stamp"}}}) for each in partitions],
        "settings": _settings(plan, model_location(workspace, version)) if plan else None,
    }


def _settings(plan: Plan, model: Location) -> dict[str, Any]:
    """Where the pipeline file gives no threshold, the model's own is filled in."""
    settings = plan.config.model_dump(mode="json", exclude_none=True)
    if "threshold" not in settings and (spec := ModelSpec.read_if_present(model / SPEC_FILE)):
        settings["threshold"] = spec.threshold
    return settings
