"""What the server tells Prometheus. With several workers, each series is of them all."""

import os

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess

REQUESTS = Counter("mlcore_requests", "Requests for predictions, by HTTP status.", ["status"])
SECONDS = Histogram("mlcore_request_seconds", "From the arrival of such a request to its answer.")
ROWS = Counter("mlcore_rows", "Rows that were scored.", ["version", "role"])
UNLOGGED = Counter("mlcore_unlogged_rows", "Answers that were given up, because the store took none for too long.")
LIVE = Gauge("mlcore_live_version", "The version that answers, or 0.", multiprocess_mode="mostrecent")
PROBLEMS = Gauge("mlcore_problems", "How many problems the status lists.", multiprocess_mode="mostrecent")


def exposition() -> bytes:
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return generate_latest(REGISTRY)
    multiprocess.MultiProcessCollector(registry := CollectorRegistry())
    return generate_latest(registry)
