"""Runs Beam pipelines on the runner that `beam.args` names. Work and results pass through the store, not the runner."""

import functools
import hashlib
import logging
import os
import pickle
import re
import signal
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast

from mlcore import errors
from mlcore.environment import heavy_imports, verbose
from mlcore.errors import ConfigError, MlcoreError
from mlcore.processes import CANCEL_SECONDS
from mlcore.records.run import Failure
from mlcore.storage import Location, locate
from mlcore.storage.credentials import variable
from mlcore.storage.fingerprints import library_line
from mlcore.storage.gcs_client import IMPERSONATE, KEY

with heavy_imports():
    import apache_beam as beam
    import grpc
    import requests
    from apache_beam.internal.cloudpickle import cloudpickle
    from apache_beam.options.pipeline_options import GoogleCloudOptions

_DEFAULT_KEY = "GOOGLE_APPLICATION_CREDENTIALS"

T = TypeVar("T")


def _names_the_job(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR or str(record.msg).startswith(("Submitted job", "To access")) or verbose()


# Dataflow's client gives a job's id and link at the same level as the whole request.
_dataflow_log = logging.getLogger("apache_beam.runners.dataflow.internal.apiclient")
_dataflow_log.setLevel(logging.INFO)
_dataflow_log.addFilter(_names_the_job)


@dataclass(frozen=True)
class Call:
    """Stands for a stored function, so that a job's graph stays small however much its tasks carry."""

    file: str
    index: int

    def __call__(self) -> Any:
        return _stored(self.file)[self.index]()


@dataclass(frozen=True)
class Job:
    root: beam.Pipeline
    folder: Location
    """For the files that driver and workers hand each other."""

    @property
    def work(self) -> Location:
        """What the workers are to do. A task fails once this is gone."""
        return self.folder / "work"

    def calls(self, function: Callable[[Any], Any], items: Iterable[Any]) -> beam.PCollection:
        """A `Call` of the function for each item, dealt out to the workers."""
        _store(calls := [functools.partial(function, item) for item in items], file := self.work / "calls")
        return self.root | beam.Create([Call(file.url, index) for index in range(len(calls))])

    def run(self) -> None:
        """To its end. Ctrl-C cancels it, and so does SIGTERM, with which a launcher stops a stage."""
        try:
            submitted = self.root.run()
        except (grpc.RpcError, grpc.FutureTimeoutError) as error:
            raise MlcoreError(f"Beam's job server cannot be reached. Check --job_endpoint. {error}".strip()) from None
        try:
            with _before_termination(lambda: self._cancel(submitted)):
                submitted.wait_until_finish()
        except BaseException as error:
            self._cancel(submitted)
            raise _job_error(str(error)) if isinstance(error, Exception) else error from None

    def _cancel(self, submitted: Any) -> None:
        for step in (self.work.delete, submitted.cancel, self._cancel_on_flink):
            with suppress(Exception):
                step()

    def _cancel_on_flink(self) -> None:
        """Asked to cancel, Beam's job server only stops watching Flink."""
        options = self.root.options.get_all_options()
        if not (master := options["flink_master"]).startswith("["):
            jobs = f"{master if '://' in master else f'http://{master}'}/jobs"
            for each in requests.get(f"{jobs}/overview", timeout=CANCEL_SECONDS).json()["jobs"]:
                if each["name"] == options["job_name"]:
                    requests.patch(f"{jobs}/{each['jid']}", timeout=CANCEL_SECONDS)


@contextmanager
def job(args: Sequence[str], exchange: Location) -> Iterator[Job]:
    """`exchange` is a folder that the workers reach. The job's own lies in it, until the block is left."""
    # Left to choose, Beam may download a runner. Later flags win, so the user's own come last.
    identity = [f"--impersonate_service_account={chain.replace(' ', '')}"] if (chain := variable(IMPERSONATE)) else []
    try:
        # Not as `options`, which Beam copies in a way that drops impersonation.
        root = beam.Pipeline(argv=["--runner=FnApiRunner", "--no_pipeline_type_check", *identity, *args])
        name = root.options.get_all_options()["job_name"]
    except ValueError as error:
        raise ConfigError(f"beam.args: {error}") from None
    except SystemExit:
        # Beam's parser has printed the reason.
        raise ConfigError(f"beam.args: Beam cannot read {' '.join(args)}. Correct the option named above.") from None
    folder = exchange / f"job-{uuid.uuid4().hex[:12]}"
    root.options.view_as(GoogleCloudOptions).job_name = f"{name or 'mlcore'}-{folder.name}"
    try:
        with _key_as_default(variable(KEY) if args else None):
            yield Job(root, folder)
    finally:
        _load_once.cache_clear()
        folder.delete()


@contextmanager
def _key_as_default(key: str | None) -> Iterator[None]:
    """Dataflow's client knows only Google's default credentials."""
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


@contextmanager
def _before_termination(clean_up: Callable[[], None]) -> Iterator[None]:
    def terminate(number: int, _: object) -> None:
        clean_up()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, terminate))
        yield


def _job_error(text: str) -> MlcoreError:
    """Runners hand the driver only text, in which a worker's traceback lies among their own."""
    if own := re.match(r".*\nmlcore\.errors\.(\w+): (.*?) \[while running", text, re.DOTALL):
        return cast(MlcoreError, getattr(errors, own[1], MlcoreError)(own[2]))
    shown = re.sub(r"(?m)^\t(at |\.\.\. ).*\n?", "", text).strip()
    return MlcoreError(f"{shown}\nBeam's job failed, as shown above. If it has lost a worker, running again will do.")


@functools.cache
def _build() -> str:
    """Installs from git share their version number, so the code counts too."""
    code = b"".join(file.read_bytes() for file in sorted(Path(errors.__file__).parent.rglob("*.py")))
    return f"mlcore {metadata.version('mlcore')} ({hashlib.sha256(code).hexdigest()[:8]}), TensorFlow {library_line()}"


def _store(value: object, file: Location) -> None:
    file.write_bytes(f"{_build()}\n".encode() + cloudpickle.dumps(value))


def _load(file: Location) -> Any:
    try:
        build, _, value = file.read_bytes().partition(b"\n")
    except FileNotFoundError:
        raise MlcoreError(f"{file} is missing. Check that Beam's workers share that folder with the driver.") from None
    if build.decode() != _build():
        raise ConfigError(f"A Beam worker has {_build()}, and the driver {build.decode()}. Install the same on both.")
    return pickle.loads(value)


# A worker keeps a job's work, with whatever that has loaded, such as models.
_load_once = functools.lru_cache(maxsize=1)(_load)


def _stored(url: str) -> Any:
    return (_load_once if locate(url).exists() else _load)(locate(url))


def run_each(function: Callable[[Any], T], items: Sequence[Any], args: Sequence[str], exchange: Location) -> list[T]:
    """`function` of each item, computed by Beam's workers, in the order of the items."""
    if not items:
        return []
    with job(args, exchange) as each:
        _ = each.calls(function, items) | beam.Map(_run_one, each.folder.url)
        each.run()
        return [_result(each.folder / str(index)) for index in range(len(items))]


def _run_one(call: Call, folder: str) -> None:
    _store(_unless_failed(_stored(call.file)[call.index], lambda work: work()), locate(folder) / str(call.index))


def _result(file: Location) -> Any:
    if isinstance(result := _load(file), Failure):
        raise result.as_error()
    return result


class Pass(Protocol):
    def measure(self, index: int) -> Any:
        """A summary of one piece."""

    def settled(self, found: Any) -> Any:
        """From the merged summaries: the next pass or, after the last, the result."""


def run_passes(
    first: Pass, passes: int, pieces: int, merge: Callable[[Any, Any], Any], args: Sequence[str], exchange: Location
) -> Any:
    """Several passes over the same pieces in one Beam job. `merge` takes None for an empty summary."""
    with job(args, exchange) as each:
        _store(first, each.work / "pass-0")
        indices = each.root | beam.Create(range(pieces))
        file = each.root | "First" >> beam.Create([(each.work / "pass-0").url])
        for number in range(1, passes + 1):
            current = beam.pvalue.AsSingleton(file)
            file = (
                indices
                | f"Measure{number}" >> beam.Map(_measure, current)
                | f"Merge{number}" >> beam.CombineGlobally(_merged, merge)
                | f"Settle{number}" >> beam.Map(_settle, current, (each.work / f"pass-{number}").url)
            )
        each.run()
        return _result(each.work / f"pass-{passes}")


def _measure(index: int, current: str) -> Any:
    return _unless_failed(_stored(current), lambda step: step.measure(index))


def _merged(summaries: Iterable[Any], merge: Callable[[Any, Any], Any]) -> Any:
    total = None
    for summary in summaries:
        if isinstance(summary, Failure):
            return summary
        total = merge(total, summary)
    return total


def _settle(found: Any, current: str, following: str) -> str:
    step = found if isinstance(found, Failure) else _stored(current)
    _store(_unless_failed(step, lambda step: step.settled(found)), locate(following))
    return following


def _unless_failed(step: Any, work: Callable[[Any], Any]) -> Any:
    """An error takes the place of all that follows from it."""
    try:
        return step if isinstance(step, Failure) else work(step)
    except MlcoreError as error:
        return Failure.of(error)
