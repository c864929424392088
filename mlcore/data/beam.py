"""Runs Beam pipelines on the runner that `beam.args` names, and brings small results back to the driver."""

import functools
import logging
import os
import pickle
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol, TypeVar

from mlcore.environment import heavy_imports, verbose
from mlcore.errors import ConfigError, MlcoreError
from mlcore.records.run import Failure
from mlcore.storage import Location, locate
from mlcore.storage.credentials import variable
from mlcore.storage.gcs_client import IMPERSONATE, KEY

with heavy_imports():
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions

_LOCAL_RUNNERS = ("fnapi", "direct", "bundlebaseddirect", "switchingdirect")
_DEFAULT_KEY = "GOOGLE_APPLICATION_CREDENTIALS"

T = TypeVar("T")


def _names_the_job(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR or str(record.msg).startswith(("Submitted job", "To access")) or verbose()


# Dataflow's client gives a job's id and link at the same level as the whole request.
_dataflow_log = logging.getLogger("apache_beam.runners.dataflow.internal.apiclient")
_dataflow_log.setLevel(logging.INFO)
_dataflow_log.addFilter(_names_the_job)


def _flags(args: Sequence[str]) -> list[str]:
    # Left to choose, Beam may download a runner. Later flags win, so the user's own come last.
    identity = [f"--impersonate_service_account={chain.replace(' ', '')}"] if (chain := variable(IMPERSONATE)) else []
    return ["--runner=FnApiRunner", "--no_pipeline_type_check", *identity, *args]


@contextmanager
def scratch(args: Sequence[str]) -> Iterator[Location]:
    """A folder that driver and workers can both reach: under `--temp_location`, or on this machine."""
    shared = _temp_location(args)
    if not shared:
        with tempfile.TemporaryDirectory(prefix="mlcore-") as folder:
            yield locate(folder)
        return
    location = locate(shared) / f"mlcore-{uuid.uuid4().hex}"
    try:
        yield location
    finally:
        location.delete()


@contextmanager
def pipeline(args: Sequence[str]) -> Iterator[beam.Pipeline]:
    """A pipeline that has run to its end when the block is left."""
    # Checked for every pipeline, so that the first stage already refuses what a later one could not use.
    shared = _temp_location(args)
    try:
        # Not as `options`, which Beam copies in a way that drops impersonation.
        built = beam.Pipeline(argv=_flags(args))
    except ValueError as error:
        raise ConfigError(f"beam.args: {error}") from None
    with _key_as_default(variable(KEY) if shared else None):
        yield built
        built.run().wait_until_finish()


@contextmanager
def _key_as_default(key: str | None) -> Iterator[None]:
    """Dataflow's client, and tf.Transform when it writes to a bucket, know only Google's default credentials."""
    with ExitStack() as stack:
        if key and key.lstrip().startswith("{"):
            file = stack.enter_context(tempfile.NamedTemporaryFile("w", prefix="mlcore-key-"))
            file.write(key)
            file.flush()
            key = file.name
        if key:
            if (before := os.environ.get(_DEFAULT_KEY)) is not None:
                stack.callback(os.environ.update, {_DEFAULT_KEY: before})
            os.environ[_DEFAULT_KEY] = key
            stack.callback(os.environ.pop, _DEFAULT_KEY)
        yield


def _temp_location(args: Sequence[str]) -> str | None:
    if not args:
        return None
    try:
        options = PipelineOptions(_flags(args)).get_all_options()
    except SystemExit:
        # Beam's parser has printed the reason.
        raise ConfigError(f"beam.args: Beam cannot read {' '.join(args)}. Correct the option named above.") from None
    shared, runner = options.get("temp_location"), options["runner"]
    is_local = runner.lower().removesuffix("runner") in _LOCAL_RUNNERS or options["environment_type"] == "LOOPBACK"
    if (shared or not is_local) and not (shared or "").startswith(("gs://", "/")):
        raise ConfigError(
            f"beam.args: the workers of {runner} need a folder that they share with this machine. "
            "Give --temp_location as a gs:// address or the absolute path of a shared disk, the two that "
            "tf.Transform can write to."
        )
    # Workers on this machine need no bucket, to which tf.Transform could not write with the store's credentials.
    return None if is_local and "://" in (shared or "") else shared


def run_each(function: Callable[[Any], T], items: Sequence[Any], args: Sequence[str], exchange: Location) -> list[T]:
    """`function` of each item, computed by Beam's workers, in the order of the items.

    Results, and mlcore's own errors, return pickled through `exchange`, a folder in the store, because runners hand the
    driver nothing but a failure's text.
    """
    if not items:
        return []
    folder = exchange / f"results-{uuid.uuid4().hex[:12]}"
    try:
        with pipeline(args) as root:
            _ = root | beam.Create(list(enumerate(items))) | beam.Map(_run_one, function, folder.url)
        return [_result(folder / str(index)) for index in range(len(items))]
    finally:
        folder.delete()


def _result(file: Location) -> Any:
    try:
        result = pickle.loads(file.read_bytes())
    except FileNotFoundError:
        raise MlcoreError(f"No worker wrote {file}. Check that Beam's workers share that folder.") from None
    if isinstance(result, Failure):
        raise result.as_error()
    return result


def _run_one(numbered: tuple[int, Any], function: Callable[[Any], Any], folder: str) -> None:
    index, item = numbered
    (locate(folder) / str(index)).write_bytes(pickle.dumps(_unless_failed(item, function)))


class Pass(Protocol):
    def measure(self, index: int) -> Any:
        """A summary of one piece."""

    def settled(self, found: Any) -> Any:
        """From the merged summaries: the next pass or, after the last, the result."""


def run_passes(
    first: Pass, passes: int, pieces: int, merge: Callable[[Any, Any], Any], args: Sequence[str], folder: Location
) -> Any:
    """Several passes over the same pieces in one Beam job. `merge` takes None for an empty summary.

    Each pass is handed on through `folder`, which is removed at the end, since it may be too large for a job's graph.
    """
    try:
        (folder / "pass-0").write_bytes(pickle.dumps(first))
        with pipeline(args) as root:
            indices = root | beam.Create(range(pieces))
            file = root | "First" >> beam.Create([(folder / "pass-0").url])
            for number in range(1, passes + 1):
                current = beam.pvalue.AsSingleton(file)
                file = (
                    indices
                    | f"Measure{number}" >> beam.Map(_measure, current)
                    | f"Merge{number}" >> beam.CombineGlobally(_Merge(merge))
                    | f"Settle{number}" >> beam.Map(_settle, current, (folder / f"pass-{number}").url)
                )
        return _result(folder / f"pass-{passes}")
    finally:
        _stored_pass.cache_clear()
        folder.delete()


@functools.lru_cache(maxsize=1)
def _stored_pass(url: str) -> Any:
    return pickle.loads(locate(url).read_bytes())


def _measure(index: int, current: str) -> Any:
    return _unless_failed(_stored_pass(current), lambda step: step.measure(index))


def _settle(found: Any, current: str, following: str) -> str:
    step = found if isinstance(found, Failure) else _stored_pass(current)
    locate(following).write_bytes(pickle.dumps(_unless_failed(step, lambda step: step.settled(found))))
    return following


def _unless_failed(step: Any, work: Callable[[Any], Any]) -> Any:
    """An error takes the place of all that follows from it."""
    try:
        return step if isinstance(step, Failure) else work(step)
    except MlcoreError as error:
        return Failure.of(error)


class _Merge(beam.CombineFn):  # type: ignore[misc]
    def __init__(self, merge: Callable[[Any, Any], Any]) -> None:
        self._merge = merge

    def create_accumulator(self) -> None:
        return None

    def add_input(self, total: Any, summary: Any) -> Any:
        return next((each for each in (total, summary) if isinstance(each, Failure)), None) or self._merge(
            total, summary
        )

    def merge_accumulators(self, totals: Iterable[Any]) -> Any:
        return functools.reduce(self.add_input, totals, None)

    def extract_output(self, total: Any) -> Any:
        return total
