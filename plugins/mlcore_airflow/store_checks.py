"""What Airflow knows about a store that mlcore cannot see by itself: that it will be lost, or has been."""

from airflow.sdk import BaseOperator, Context

from mlcore.config import Pipeline
from mlcore.errors import ConfigError
from mlcore.registry.log import Registry
from mlcore.storage.durable_root import require_durable_root
from mlcore.storage.workspace import Workspace


def require_root_outside_bundle(config: Pipeline, context: Context) -> None:
    """Only a bundle that is a plain local folder stays as it is. Airflow keeps all others under their `base_dir`."""
    bundle = getattr(context["ti"], "bundle_instance", None)
    is_replaced = bundle and (bundle.supports_versioning or bundle.path.is_relative_to(bundle.base_dir))
    require_durable_root(config.root, bundle.path if bundle and is_replaced else None)


def require_earlier_versions(planner: BaseOperator, config: Pipeline, context: Context) -> None:
    """A publish task that succeeded has left a version in the registry, and the registry never shrinks."""
    downstream = planner.get_flat_relatives(upstream=False)
    publishers = [task.task_id for task in downstream if getattr(task, "step", None) == "publish"]
    count = getattr(context["ti"], "get_ti_count", None)
    # Counted first, so that a run which publishes meanwhile is no alarm.
    published = count(planner.dag_id, task_ids=publishers, states=["success"]) if count and publishers else 0
    workspace = Workspace.of(config)
    if published and not Registry(workspace).length():
        raise ConfigError(
            f"The registry in {workspace.home} is empty, but earlier runs of {planner.dag_id} have published "
            f"({published} in all). The store was lost or is not mounted, or `root` or `name` has changed, and this "
            "run's model would go live unchecked. Restore the store or correct `root`, then clear this task. To start "
            'afresh, trigger a run with "Start a new registry" (`new_registry`).'
        )
