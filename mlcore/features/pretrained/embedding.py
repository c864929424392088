"""Embeds each partition once, on Beam. The results are outputs of their own, which later runs adopt."""

import functools
import logging
import math
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np

from mlcore.config.features import MAX_TOKENS, rows_at_once
from mlcore.data.ingest.pieces import read_shards
from mlcore.errors import StorageError
from mlcore.features.pretrained.cache import Cache, cells_of, part_file, write_index, write_part
from mlcore.records.data import ParsedPartition
from mlcore.records.encoders import EMBEDDING, Embedded, EncoderSpec, LastEmbedded
from mlcore.records.validation import Validated
from mlcore.runs.plan import Plan
from mlcore.runs.run import Run
from mlcore.storage import Location, locate
from mlcore.storage.fingerprints import fingerprint, library_line

log = logging.getLogger(__name__)
REVISION = 2
_CELLS_A_PART = 1024
_LONGEST_TEXT = 512
_SECONDS_BETWEEN_LINES = 10


def encoders_of(plan: Plan) -> dict[EncoderSpec, list[str]]:
    """Each encoder, with the features that use it."""
    encoders: dict[EncoderSpec, list[str]] = {}
    for name, weights in plan.encoders.items():
        feature = plan.config.features[name]
        # A frozen encoder's work follows each text's length. Tuning has to hold every token's activations.
        usual = MAX_TOKENS if feature.fine_tune else _LONGEST_TEXT
        most = (feature.max_tokens or usual) if feature.type == "text" else None
        spec = EncoderSpec(weights=weights, type=feature.type, max_tokens=most, fine_tune=feature.fine_tune or 0)
        encoders.setdefault(spec, []).append(name)
    return encoders


def embedded(run: Run, partitions: Sequence[ParsedPartition] | None = None) -> Cache:
    """The vectors of the run's own partitions, or of others. What is not in the store yet is computed."""
    folders = {}
    for spec, names in encoders_of(run.plan).items():
        keyed = _keyed(
            spec, names, run.output("validate", Validated).value.partitions if partitions is None else partitions
        )
        last = run.workspace.encoders / f"last-{fingerprint(REVISION, library_line(), spec)}.json"
        earlier = (LastEmbedded.read_if_present(last) or LastEmbedded(keys=[])).keys
        folders[spec] = _obtained(run, spec, names, keyed, earlier)
        LastEmbedded(keys=list(keyed if partitions is None else dict.fromkeys([*earlier, *keyed]))).write(last)
    return Cache(folders)


def cache_of(run: Run) -> Cache:
    """The vectors of the run's own partitions, as far as the store has them."""
    outputs, folders = run.workspace.outputs(EMBEDDING, Embedded), {}
    for spec, names in encoders_of(run.plan).items():
        keys = _keyed(spec, names, run.output("validate", Validated).value.partitions)
        folders[spec] = [found.files.url for key in keys if (found := outputs.find(key))]
    return Cache(folders)


def _keyed(spec: EncoderSpec, names: list[str], partitions: Sequence[ParsedPartition]) -> dict[str, ParsedPartition]:
    return {fingerprint(REVISION, library_line(), spec, names, each.key, each.shards): each for each in partitions}


@dataclass(frozen=True)
class _Part:
    """One of `of` equal ranges of a shard's distinct cells."""

    shard: str
    number: int
    of: int
    file: str
    earlier: list[str]
    """The same file in attempts that were interrupted."""


def _obtained(
    run: Run, spec: EncoderSpec, names: list[str], keyed: dict[str, ParsedPartition], earlier: list[str]
) -> list[str]:
    outputs = run.workspace.outputs(EMBEDDING, Embedded)
    done = {key: found for key in keyed if (found := outputs.find(key))}
    attempts = {key: outputs.attempt(key) for key in keyed if key not in done}
    if attempts:
        from mlcore.data.beam import run_each

        # A file that grows, or a day that was corrected, is a new partition with mostly the same cells.
        before = [found for key in earlier if key not in keyed and (found := outputs.find(key))]
        known = Cache({spec: [each.files.url for each in [*before, *done.values()]]})
        parts = {key: _parts(run, spec, len(names), keyed[key], attempts[key]) for key in attempts}
        work, rows = (
            [part for each in parts.values() for part in each],
            sum(each.rows for key in attempts for each in keyed[key].shards),
        )
        embed = functools.partial(_embed, run.workspace.home.url, spec, names, known)
        log.info("embed: %s in %s rows of %d partitions", ", ".join(names), f"{rows:,}", len(attempts))
        with _showing_progress(list(attempts.values()), len(work)):
            counts = dict(
                zip(
                    (part.file for part in work),
                    run_each(embed, work, run.config.beam.args, next(iter(attempts.values()))),
                    strict=True,
                )
            )
        for key, attempt in attempts.items():
            computed = sum(counts[part.file] for part in parts[key])
            done[key] = outputs.commit(
                attempt, Embedded(values=write_index(attempt, len(parts[key])), computed=computed)
            )
        log.info(
            "embed: %s new values; %d partitions were cached", f"{sum(counts.values()):,}", len(keyed) - len(attempts)
        )
    return [done[key].files.url for key in keyed]


def _parts(run: Run, spec: EncoderSpec, columns: int, partition: ParsedPartition, attempt: Location) -> list[_Part]:
    size, others = rows_at_once([spec.type], _CELLS_A_PART), attempt.parent.children()
    parts: list[_Part] = []
    for shard in partition.shards:
        count = math.ceil(shard.rows * columns / size)
        for number in range(count):
            file, *earlier = (part_file(attempt.parent / each, len(parts)).url for each in [attempt.name, *others])
            parts.append(_Part((run.workspace.home / shard.path).url, number, count, file, earlier))
    return parts


def _embed(home: str, spec: EncoderSpec, names: list[str], known: Cache, part: _Part) -> int:
    """Writes the part's file, and returns how many cells the encoder had to read."""
    from mlcore.features.pretrained.encoders import shared_encoder

    for earlier in map(locate, part.earlier):
        with suppress(FileNotFoundError):
            locate(part.file).write_bytes(earlier.read_bytes())
            return 0
    computed = []

    def compute(cells: np.ndarray) -> np.ndarray:
        computed.append(len(cells))
        return np.asarray(shared_encoder(home, spec).embed(cells))

    distinct = cells_of(read_shards([part.shard]), names, spec).unique()
    cells = distinct[len(distinct) * part.number // part.of : len(distinct) * (part.number + 1) // part.of]
    write_part(locate(part.file), cells, known.vectors(spec, cells, compute) if len(cells) else np.empty(0))
    return sum(computed)


@contextmanager
def _showing_progress(folders: Sequence[Location], parts: int) -> Iterator[None]:
    """Counts the files that have been written, which works wherever the workers are."""
    ended, started = threading.Event(), time.monotonic()

    def follow() -> None:
        shown = 0
        while not ended.wait(_SECONDS_BETWEEN_LINES):
            with suppress(StorageError):
                done = sum(name.endswith(".npz") for folder in folders for name in folder.children())
                if shown < done < parts:
                    shown, left = done, (time.monotonic() - started) * (parts - done) / done
                    time_left = f"{left / 60:.0f} min" if left > 120 else f"{left:.0f} s"
                    log.info("embed: %d%%, about %s left", 100 * done // parts, time_left)

    threading.Thread(target=follow, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
