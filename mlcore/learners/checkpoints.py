"""Checkpoints. Each is a file of arrays, which counts once the record that names it has been created."""

import hashlib
import io
import logging
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlcore.errors import FormatError
from mlcore.records.training import Checkpoint
from mlcore.storage import Location

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoints:
    folder: Location

    def listed(self) -> list[Checkpoint]:
        """Those that are committed, oldest first."""
        return [Checkpoint.read(record) for record in self._records()]

    def resumable(self, repair: bool) -> list[Checkpoint]:
        """The checkpoints before the first that is not whole. `repair` removes the rest, to be written anew."""
        records = self._records()
        whole: list[Checkpoint] = []
        for record in records:
            try:
                checkpoint = Checkpoint.read(record)
                self._content(checkpoint)
            except (FormatError, FileNotFoundError):
                log.warning("train: %s is not whole, so training resumes before it", record)
                break
            whole.append(checkpoint)
        if repair:
            for record in reversed(records[len(whole) :]):
                record.delete()
        return whole

    def commit(self, arrays: Mapping[str, np.ndarray], step: int, **fields: Any) -> Checkpoint:
        """Store a checkpoint, or adopt the one that another attempt stored for this step."""
        buffer = io.BytesIO()
        np.savez(buffer, **arrays)  # type: ignore[arg-type]
        content = buffer.getvalue()
        name = f"{step:09}-{uuid.uuid4().hex[:8]}.npz"
        (self.folder / name).write_bytes(content)
        checkpoint = Checkpoint(step=step, file=name, digest=hashlib.sha256(content).hexdigest(), **fields)
        if checkpoint.create(self._record(step)):
            return checkpoint
        (self.folder / name).delete()
        return Checkpoint.read(self._record(step))

    def load(self, checkpoint: Checkpoint) -> dict[str, np.ndarray]:
        with np.load(io.BytesIO(self._content(checkpoint)), allow_pickle=False) as arrays:
            return dict(arrays)

    def _content(self, checkpoint: Checkpoint) -> bytes:
        file = self.folder / checkpoint.file
        try:
            content = file.read_bytes()
        except FileNotFoundError:
            content = b""
        if hashlib.sha256(content).hexdigest() != checkpoint.digest:
            raise FormatError(f"The checkpoint {file} is damaged or gone. Remove {self.folder.parent} to train again.")
        return content

    def _record(self, step: int) -> Location:
        return self.folder / f"{step:09}.json"

    def _records(self) -> list[Location]:
        return [self.folder / name for name in self.folder.children() if name.endswith(".json")]
