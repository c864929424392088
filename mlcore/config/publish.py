"""Settings for the places that get the live version, besides `serving/`, and for its model card."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PositiveInt

from mlcore.config.base import FreeForm, Name, Section, WithVariables
from mlcore.config.launchers import GoogleProject, GoogleRegion

VertexId = Annotated[str, Field(pattern=r"^[a-z]([a-z0-9-]{0,61}[a-z0-9])?$")]


def _without_password(address: str) -> str:
    if urlsplit(address).password:
        raise ValueError(
            "it holds a password, which every plan would store. Set MLFLOW_TRACKING_USERNAME and "
            "MLFLOW_TRACKING_PASSWORD where publish runs, and give the address without them"
        )
    return address


class Mlflow(Section):
    tracking_uri: Annotated[WithVariables, AfterValidator(_without_password)]
    """The MLflow server, such as `https://mlflow.example.com`."""
    model: Annotated[str, Field(pattern=r"^[\w.-][\w. -]*$")] | None = None
    """The registered model's name: letters, digits, spaces, `_`, `.` and `-`. Default: the pipeline's `name`."""
    alias: Annotated[str, Field(pattern=r"^[\w-]+$")] = "live"
    """The alias that follows the live version: letters, digits, `_` and `-`."""
    experiment: Name | None = None
    """The experiment that gets a run for each version. Default: the pipeline's `name`."""


class Vertex(Section):
    project: GoogleProject
    """The Google Cloud project's id or number."""
    region: GoogleRegion
    """The region, such as `us-central1`."""
    image: Name
    """A container image that serves a SavedModel of your TensorFlow version."""
    container: FreeForm = Field(default_factory=dict)
    """Other fields of Vertex AI's ModelContainerSpec, such as `args` and `predict_route`."""
    model: VertexId | None = None
    """The model's id: lower-case letters, digits and `-`, starting with a letter. Default: made from `name`."""
    endpoint: VertexId | Annotated[str, Field(pattern=r"^[1-9][0-9]*$")] | None = None
    """The endpoint's id, of the same form, or an existing one's number. Default: the model's id."""
    machine_type: Name = "n1-standard-2"
    """The machine of each replica."""
    min_replicas: PositiveInt = 1
    """The replicas that always run."""
    max_replicas: PositiveInt | None = None
    """The most that the traffic may start. Default: `min_replicas`."""
    service_account: Name | None = None
    """The account that the container runs as."""
    keep_fallback: bool = False
    """Leave the previous version deployed without traffic. Its machines cost money, and a rollback is quick."""


class Publish(Section):
    mlflow: Mlflow | None = None
    vertex: Vertex | None = None


class Card(Section):
    """What the card of each version that goes live says, besides what mlcore knows."""

    owner: Name | None = None
    """Who answers for the model."""
    purpose: Name | None = None
    """What its predictions are used for."""
