"""An encoder's vectors as inputs of the model. They come from the cache, beside the outputs of the transform graph."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mlcore.data.columns.tensors import Encoding, Tensors
from mlcore.data.ingest.pieces import Piece
from mlcore.features.pretrained.cache import Cache, cells_of
from mlcore.features.pretrained.embedding import embedded, encoders_of
from mlcore.features.pretrained.encoders import shared_encoder
from mlcore.records.encoders import EncoderSpec
from mlcore.records.model import TensorSpec
from mlcore.runs.run import Run
from mlcore.storage import Location

_SAMPLED_PIECES, _SAMPLED_ROWS = 8, 256


@dataclass(frozen=True, kw_only=True)
class Embeddings(Encoding):
    """For each feature, what `Encoder.embed` gives."""

    spec: EncoderSpec
    home: str
    cache: Cache
    sampled: Sequence[Piece]
    """Of the training split."""

    def outputs(self, inputs: Tensors) -> dict[str, object]:
        return {}

    def looked_up(self, table: pa.Table) -> dict[str, np.ndarray]:
        vectors = self.cache.vectors(self.spec, cells_of(table, list(self.features), self.spec), self._computed)
        return dict(zip(self._names, np.split(vectors, len(self.features)), strict=True))

    def describe(self, sample: Mapping[str, np.ndarray], graph: Location) -> list[TensorSpec]:
        """With the centre and the spread of the vectors, since those of many encoders all point much the same way."""
        tables = [table for piece in self.sampled if (table := piece.read()).num_rows]
        step = math.ceil(sum(each.num_rows for each in tables) / _SAMPLED_ROWS)
        vectors = np.concatenate([each for table in tables for each in self.looked_up(table[::step]).values()])
        shape = list(vectors.shape[1:])
        if self.spec.fine_tune:
            vectors = np.asarray(shared_encoder(self.home, self.spec).tuned(vectors))
        width = vectors.shape[1]
        spread = float(np.sqrt(vectors.var(axis=0).mean()))
        # One value for all rows, such as a missing one, says nothing of the spread that later rows will have.
        scaling = {"mean": vectors.mean(axis=0).tolist(), "scale": [max(spread, 0.1 / math.sqrt(width))] * width}
        return [
            TensorSpec(name=name, kind="number", shape=shape, features=[feature], encoder=self.spec, **scaling)
            for name, feature in zip(self._names, self.features, strict=True)
        ]

    @property
    def _names(self) -> list[str]:
        return [f"{self.prefix}{index}" for index in range(len(self.features))]

    def _computed(self, cells: np.ndarray) -> np.ndarray:
        return np.asarray(shared_encoder(self.home, self.spec).embed(cells))


def embeddings_of(run: Run, training: Sequence[Piece]) -> list[Embeddings]:
    """One for each of the run's encoders, once it has embedded the run's partitions."""
    cache, sampled = embedded(run), training[:: math.ceil(len(training) / _SAMPLED_PIECES) or 1]
    return [
        Embeddings(
            {name: run.config.features[name] for name in names},
            {},
            f"encoder{index + 1 if index else ''}_",
            spec=spec,
            home=run.workspace.home.url,
            cache=cache,
            sampled=sampled,
        )
        for index, (spec, names) in enumerate(encoders_of(run.plan).items())
    ]
