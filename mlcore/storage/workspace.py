"""Where each thing lies under `<root>/<name>`."""

from dataclasses import dataclass
from typing import Self

from mlcore.config import Pipeline
from mlcore.storage import Location, locate
from mlcore.storage.outputs import Outputs, R


@dataclass(frozen=True)
class Workspace:
    """One pipeline's part of the store. Records name what is in it by relative paths, so it can be moved."""

    home: Location

    @classmethod
    def of(cls, config: Pipeline) -> Self:
        return cls(locate(config.root) / config.name)

    @property
    def runs(self) -> Location:
        return self.home / "runs"

    @property
    def registry(self) -> Location:
        return self.home / "registry"

    @property
    def serving(self) -> Location:
        return self.home / "serving"

    @property
    def cards(self) -> Location:
        return self.home / "cards"

    @property
    def scores(self) -> Location:
        """A folder for each day, with the scores that were given."""
        return self.home / "scores"

    @property
    def encoders(self) -> Location:
        """What each encoder's name is pinned to. Its files are an output."""
        return self.home / "encoders"

    def outputs(self, kind: str, record: type[R]) -> Outputs[R]:
        return Outputs(self.home / "outputs" / kind, record)

    def checkpoints(self, train_key: str) -> Location:
        """Beside the attempts of a training, so that each can resume where another stopped."""
        return self.home / "outputs" / "train" / train_key / "checkpoints"
