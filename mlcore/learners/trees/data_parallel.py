"""Joins the workers of a training for LightGBM's data-parallel learner, in which each holds a share of the rows."""

import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from typing import TypeVar

from lightgbm.basic import _LIB, _safe_call

from mlcore.errors import MlcoreError
from mlcore.learners.network.distribution import LOST_WORKER, Cluster, hosts

T = TypeVar("T")
_POLL_SECONDS = 0.5
_TIMEOUT_MINUTES = 120


def joined(cluster: Cluster, fit: Callable[[], T]) -> T:
    """Call this on every worker at once. The boosters that `fit` trains add up their histograms with the others'.

    LightGBM may wait for a lost peer forever. So it runs in a thread, while this one keeps asking TensorFlow's workers.
    """
    with socket.create_server(("", 0)) as unused:
        port = unused.getsockname()[1]
    peers = map("{}:{}".format, map(socket.gethostbyname, hosts()), cluster.gathered(port))
    machines, outcome = ",".join([f"rank={cluster.worker}", *peers]), Future[T]()

    def connect_and_fit() -> None:
        try:
            # The port is open only until the peers have connected. The connections belong to this thread.
            _safe_call(_LIB.LGBM_NetworkInit(machines.encode(), port, _TIMEOUT_MINUTES, cluster.workers))
            outcome.set_result(fit())
            _LIB.LGBM_NetworkFree()
        except Exception as error:
            outcome.set_exception(MlcoreError(f"{LOST_WORKER} {error}") if "Socket " in str(error) else error)

    threading.Thread(target=copy_context().run, args=[connect_and_fit], daemon=True).start()
    while True:
        is_done = bool(wait([outcome], _POLL_SECONDS).done)
        if (is_done and outcome.exception()) or not cluster.any(not is_done):
            return outcome.result()
