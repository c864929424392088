"""Process-wide set-up that has to precede the first import of TensorFlow or Beam."""

import atexit
import gc
import getpass
import logging
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.abc import MetaPathFinder
from typing import NoReturn

_NOISY_LOGGERS = ("absl", "apache_beam", "tensorflow", "matplotlib", "google", "tfx_bsl")
_NOISY_MODULES = r"(apache_beam|tensorflow\w*|tfx_bsl|keras\w*|tf_keras|google|pandas|httplib2|pkg_resources)(\.|$)"
_UNUSED_EXTRAS = {
    "keras": ("sklearn", "scipy.signal", "matplotlib.pyplot"),
    "apache_beam": (
        "bson",
        "apache_beam.io.gcp.bigquery",
        "apache_beam.io.hadoopfilesystem",
        "apache_beam.io.aws.s3filesystem",
        "apache_beam.io.azure.blobstoragefilesystem",
    ),
    # Not by LightGBM's own name, so that it is whole where the user's code imports it.
    "mlcore.learners.trees.boosting": ("sklearn",),
}
"""What a library imports if it can: wrappers, audio, galleries and connectors. That takes 4 s."""
_SMALL_OPERATIONS = "MLCORE_SMALL_OPERATIONS"


def verbose() -> bool:
    return bool(os.environ.get("MLCORE_DEBUG"))


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # Containers often run under an id that has no account.
        return f"uid {os.getuid()}"


class _WithoutExtras(MetaPathFinder):
    """Hides a library's optional modules while it loads. They can still be imported afterwards."""

    def find_spec(self, fullname: str, path: object, target: object = None) -> None:
        for library in (each for each, extras in _UNUSED_EXTRAS.items() if fullname in extras):
            if getattr(getattr(sys.modules.get(library), "__spec__", None), "_initializing", False):
                raise ModuleNotFoundError(f"mlcore loads {library} without {fullname}", name=fullname)


def set_up_process() -> None:
    """Set up a process that mlcore owns: the log goes to stderr, and no time goes to what mlcore does not use."""
    sys.meta_path.insert(0, _WithoutExtras())
    # Tracing and Beam's graphs make millions of objects that stay in use.
    gc.set_threshold(20_000)
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(message)s"))
    logger = logging.getLogger("mlcore")
    logger.handlers = [handler]
    logger.setLevel(logging.DEBUG if verbose() else logging.INFO)
    logger.propagate = False
    # Google's training service may call the chief `master`, which tf.distribute refuses.
    if tf_config := os.environ.get("TF_CONFIG"):
        os.environ["TF_CONFIG"] = tf_config.replace('"master"', '"chief"')
    # Beam and TFDV warn on the root logger.
    logging.basicConfig(level=logging.INFO if verbose() else logging.ERROR)


def expect_small_operations() -> None:
    """Set TensorFlow up for graphs of many small operations, in a process that mlcore owns and in its children.

    They run side by side, and dividing each over all cores too makes a training step half as long again. The graph
    optimizer takes most of a model's first call, and makes no later one quicker.
    """
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(max(1, cores // 2)))
    os.environ[_SMALL_OPERATIONS] = "1"
    _set_optimizer_options()


def _set_optimizer_options() -> None:
    if os.environ.get(_SMALL_OPERATIONS) and (config := getattr(sys.modules.get("tensorflow"), "config", None)):
        config.optimizer.set_experimental_options({"disable_meta_optimizer": True})


def exit_process(status: int) -> NoReturn:
    """End a process that mlcore owns. Tearing TensorFlow down takes a second, and hangs if a peer is lost."""
    if "tensorflow" not in sys.modules:
        sys.exit(status)
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    os._exit(status)


@contextmanager
def heavy_imports() -> Iterator[None]:
    """Import TensorFlow, Beam and what builds on them, quietly and quickly.

    TensorFlow's native code writes to stderr while it loads, whatever the log level. That text is held back, and
    shown only if the import fails.
    """
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # Otherwise the first process to touch a GPU takes all of its memory.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    # LightGBM's threads wait by spinning, and by default so long that they would crawl on a busy machine.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    if verbose():
        yield
        _set_optimizer_options()
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    collecting = gc.isenabled()
    # The imports make millions of long-lived objects, which the collector would walk again and again.
    gc.disable()
    try:
        with _held_stderr(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        gc.freeze()
        if collecting:
            gc.enable()
    _set_optimizer_options()
    warnings.filterwarnings("ignore", module=_NOISY_MODULES)
    for name in _NOISY_LOGGERS:
        logging.getLogger(name).setLevel(logging.ERROR)


@contextmanager
def _held_stderr() -> Iterator[None]:
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except BaseException:
            held.seek(0)
            os.write(original, held.read())
            raise
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)
