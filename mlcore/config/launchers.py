"""The table of launchers, and the settings of each. A launcher is named by its import path, and loaded when used."""

from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt

from mlcore.config.base import FreeForm, Name, Names, Section, WithVariables

GoogleProject = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9.:-]*$")]
# The region becomes part of the host name that receives the caller's credentials.
GoogleRegion = Annotated[str, Field(pattern=r"^[a-z]+(-[a-z0-9]+)+$")]


class LauncherSettings(Section):
    implementation: ClassVar[str]
    """The import path of a `Launcher` class."""
    remote: ClassVar[bool] = True
    """Whether its jobs outlive the process that started them."""
    takes_secrets: ClassVar[bool] = True
    """Whether a job can be given environment variables that hold credentials."""

    python: WithVariables | None = None
    """The interpreter that runs the stage. Default: the one that runs Airflow or `mlcore`; in an image, `python`."""

    @property
    def wants_gpu(self) -> bool:
        return False

    def fault(self, root: str) -> str | None:
        """What keeps a stage from running with these settings."""
        return None


class GpuSettings(LauncherSettings):
    gpus: PositiveInt | None = None
    """GPUs that the stage needs: it fails if TensorFlow sees none. Vertex AI has `accelerator` for this."""

    @property
    def wants_gpu(self) -> bool:
        return bool(self.gpus)


class LocalSettings(GpuSettings):
    implementation = "mlcore.pipeline.launchers.launcher:LocalLauncher"
    remote = False


class ContainerSettings(LauncherSettings):
    image: Name | None = None
    """A container image that has mlcore installed. Default on Kubernetes: that of the pod that starts the stage."""
    replicas: PositiveInt | None = None
    """Machines or pods that train together. Other stages use one. Default: `train.workers`."""
    service_account: Name | None = None
    """The account that the job runs as. Default: Vertex AI's service agent for custom code, or the namespace's."""
    timeout_hours: PositiveFloat | None = None
    """How long the job may run. Default: 168 on Vertex AI, and no limit on Kubernetes."""


class VertexSettings(ContainerSettings):
    implementation = "mlcore.pipeline.launchers.vertex:VertexLauncher"
    takes_secrets = False

    project: GoogleProject | None = None
    """Vertex AI: the Google Cloud project's id or number."""
    region: GoogleRegion | None = None
    """Vertex AI: the region, such as `us-central1`."""
    machine_type: Name | None = None
    """Vertex AI: the machine of each replica. Default: `n1-standard-4`."""
    accelerator: Name | None = None
    """Vertex AI: the kind of accelerator, such as `NVIDIA_TESLA_T4`. Default: none."""
    accelerator_count: PositiveInt | None = None
    """Vertex AI: accelerators on each replica. Default: 1, if `accelerator` is set."""
    disk_gb: PositiveInt | None = None
    """Vertex AI: the size of each replica's boot disk. Default: Vertex AI's own."""
    network: Name | None = None
    """Vertex AI: the VPC network to peer with, as `projects/NUMBER/global/networks/NAME`."""

    @property
    def wants_gpu(self) -> bool:
        return (self.accelerator or "").startswith("NVIDIA")

    def fault(self, root: str) -> str | None:
        if missing := [key for key in ("project", "region", "image") if getattr(self, key) is None]:
            return f"`launcher: vertex` needs {' and '.join(missing)}; set each here or under stages.default"
        if self.accelerator_count and not self.accelerator:
            return "accelerator_count needs accelerator, such as NVIDIA_TESLA_T4; set it"
        if not root.startswith("gs://"):
            return f"Vertex AI cannot reach the root {root}; set root to a gs:// address, or use `launcher: local`"
        return None


def _pod_template(template: dict[str, Any]) -> dict[str, Any]:
    """Checks the parts that mlcore adds to. The cluster checks the rest."""
    if template.keys() - {"metadata", "spec"} or not all(isinstance(part, dict) for part in template.values()):
        raise ValueError("a pod template holds only `metadata` and `spec`, each a mapping, as in a Job's manifest")
    containers = template.get("spec", {}).get("containers", [])
    if not isinstance(containers, list) or not all(isinstance(each, dict) for each in containers):
        raise ValueError("spec.containers is a list of mappings; begin each with `-`")
    return template


class KubernetesSettings(ContainerSettings, GpuSettings):
    implementation = "mlcore.pipeline.launchers.kubernetes:KubernetesLauncher"

    namespace: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9-]*$")] | None = None
    """Kubernetes: the Job's namespace, in lower case. Default: that of the context, or of the pod that starts it."""
    kube_context: Name | None = None
    """Kubernetes: a context in the kubeconfig file. Default: the current one, or else the pod's own cluster."""
    resources: dict[Name, Name] | None = None
    """Kubernetes: each pod's requests and limits, such as `{cpu: 4, memory: 16Gi}`."""
    secrets: Names | None = None
    """Kubernetes: Secrets whose keys become environment variables."""
    pod_template: Annotated[FreeForm, AfterValidator(_pod_template)] | None = None
    """Kubernetes: the pod's `metadata` and `spec`. Its first container runs the stage."""


LAUNCHERS: dict[str, type[LauncherSettings]] = {
    "local": LocalSettings,
    "vertex": VertexSettings,
    "kubernetes": KubernetesSettings,
}
