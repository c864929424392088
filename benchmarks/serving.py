"""`mlcore serve` with the flights example's default model, on loopback: `python -m benchmarks.serving speed|soak`.

`speed` sends single rows to it and to `mlflow models serve`, each with one worker and the same export. `soak` sends
100,000 through 20 promotions and rollbacks, and checks the answers, the memory and the log. The clients share the
machine with the server.
"""

import argparse
import asyncio
import datetime as dt
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import uvloop

from benchmarks.measuring import mlcore
from mlcore.config import Pipeline, load_config
from mlcore.pipeline.commands.intervene import promote, rollback, undo_rollback
from mlcore.registry.log import Registry
from mlcore.registry.targets.mlflow_package import packaged
from mlcore.serving.model_choice import choose_model
from mlcore.serving.score_log import ScoreLog
from mlcore.storage.workspace import Workspace
from tests.hosts import until
from tests.programs import listens

EXAMPLE = Path(__file__).parents[1] / "dags/flights.yaml"
DAYS = sorted((EXAMPLE.parent / "data/flights").glob("2*"), reverse=True)
PREDICT = "/v1/models/flights:predict"
CLIENTS = 32
LEAST_RATIO, MOST_MEDIAN_MS = 3, 10
REQUESTS, CHANGES, MOST_GROWTH = 100_000, 20, 1.05


class Connection:
    """The least of an HTTP client, to leave the processors to the server."""

    async def open(self, port: int) -> "Connection":
        self._reader, self._writer = await asyncio.open_connection("127.0.0.1", port)
        return self

    async def post(self, path: str, content: object) -> tuple[dict[str, str], bytes]:
        body = json.dumps(content).encode()
        head = (
            f"POST {path} HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-type: application/json\r\ncontent-length: {len(body)}"
        )
        self._writer.write(head.encode() + b"\r\n\r\n" + body)
        status, *lines = (await self._reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = dict(line.lower().split(": ", 1) for line in lines)
        answer = await self._reader.readexactly(int(headers["content-length"]))
        if " 200 " not in status:
            raise RuntimeError(f"A request failed: {status} {answer.decode()}")
        return headers, answer


@contextmanager
def started(*arguments: object) -> Iterator[tuple[psutil.Popen, int]]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = [sys.executable, "-m", *map(str, arguments), "--host", "127.0.0.1", "--port", str(port)]
    with tempfile.TemporaryFile("w+") as log:
        env = os.environ | {"PATH": path, "MLFLOW_DISABLE_TELEMETRY": "true"}
        process = psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT, env=env, start_new_session=True)
        try:
            until(lambda: process.poll() is not None or listens(f"127.0.0.1:{port}")())
            if process.poll() is not None:
                log.seek(0)
                sys.exit(log.read())
            yield process, port
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGTERM)
            process.wait()


def cpu_seconds(process: psutil.Process) -> float:
    return sum(sum(each.cpu_times()[:2]) for each in (process, *process.children(recursive=True)))


async def timed(port: int, path: str, bodies: list[object], clients: int, seconds: float) -> list[float]:
    """The milliseconds of each request."""
    times, end, turns = [], time.perf_counter() + seconds, itertools.cycle(bodies)

    async def client() -> None:
        connection = await Connection().open(port)
        while (start := time.perf_counter()) < end:
            await connection.post(path, next(turns))
            times.append(1000 * (time.perf_counter() - start))

    await asyncio.gather(*(client() for _ in range(clients)))
    return times


def speed(config: Pipeline, rows: list[dict], seconds: float) -> None:
    def measured(name: str, path: str, key: str, *command: object) -> dict[int, tuple[float, float, float]]:
        bodies, found = [{key: [row]} for row in rows], {}
        with started(*command) as (process, port):
            for clients, duration in ((2, 2), (1, seconds / 2), (CLIENTS, seconds)):
                cpu, start = cpu_seconds(process), time.perf_counter()
                times = uvloop.run(timed(port, path, bodies, clients, duration))
                rate, (median, slow) = len(times) / (time.perf_counter() - start), np.percentile(times, [50, 99])
                cost, found[clients] = 1000 * (cpu_seconds(process) - cpu) / len(times), (rate, median, slow)
                if clients != 2:  # Those only warm it up.
                    latency = f"median {median:.1f} ms, 99th percentile {slow:.1f} ms"
                    print(f"{name}, {clients} clients: {rate:,.0f} a second, {latency}, {cost:.2f} CPU ms each")
        return found

    ours = measured("mlcore", PREDICT, "instances", "mlcore", "serve", EXAMPLE, "--root", config.root)
    with packaged(choose_model(config).location, "benchmark") as folder:
        command = ["mlflow", "models", "serve", "--model-uri", folder, "--env-manager", "local"]
        theirs = measured("MLflow", "/invocations", "dataframe_records", *command)
    print(f"mlcore answers {(ratio := ours[CLIENTS][0] / theirs[CLIENTS][0]):.1f} times as many.")
    if ratio < LEAST_RATIO or ours[CLIENTS][2] >= theirs[CLIENTS][2] or ours[1][1] >= MOST_MEDIAN_MS:
        sys.exit(
            f"The targets are {LEAST_RATIO} times, a lower 99th percentile, and {MOST_MEDIAN_MS} ms for one client."
        )


def soak(config: Pipeline, rows: list[dict]) -> None:
    workspace = Workspace.of(config)
    first, second = sorted(Registry(workspace).state().versions)
    cycle: list[tuple[int, Callable[[], object]]] = [
        (first, lambda: promote(config, first, reason="Soak.")),
        (second, lambda: rollback(config)),
        (first, lambda: undo_rollback(config, reason="Soak.")),
        (second, lambda: promote(config, second, reason="Soak.")),
    ]
    answered: list[tuple[str, int]] = []
    numbers, delays, megabytes = itertools.count(), [], []

    async def client(connection: Connection, version: int, quota: int, seen: list[float]) -> None:
        while len(answered) < quota or not seen:
            number = next(numbers)
            headers, _ = await connection.post(PREDICT, {"instances": [rows[number % len(rows)] | {"id": number}]})
            answered.append((str(number), int(headers["mlcore-version"])))
            if answered[-1][1] == version:
                seen.append(time.perf_counter())
            else:
                # Slowly, so that the requests last through all the changes on any machine.
                await asyncio.sleep(0.2)

    async def run(process: psutil.Process, port: int) -> None:
        connections = [await Connection().open(port) for _ in range(CLIENTS)]
        for turn, (version, change) in enumerate(itertools.islice(itertools.cycle(cycle), CHANGES), 1):
            seen: list[float] = []
            clients = asyncio.gather(*(client(each, version, REQUESTS * turn // CHANGES, seen) for each in connections))
            start = time.perf_counter()
            await asyncio.gather(asyncio.to_thread(change), clients)
            delays.append(seen[0] - start)
            megabytes.append(process.memory_info().rss >> 20)

    workspace.scores.delete()
    today = config.schedule.local_day()
    with started("mlcore", "serve", EXAMPLE, "--root", config.root, "--set", "predict.key=id") as server:
        uvloop.run(run(*server))
    parts = (part for day in (today, today + dt.timedelta(days=1)) for part in ScoreLog(workspace).read(day))
    is_once = Counter((key, part.version) for part in parts for key in part.keys["id"].to_pylist()) == Counter(answered)
    early, late = max(megabytes[4:8]), max(megabytes[-4:])
    print(f"{len(answered):,} requests, none failed. The log holds each answer once: {is_once}.")
    print(f"A change took effect after {np.median(delays):.1f} s, and at most {max(delays):.1f} s.")
    print(f"MiB after each change: {megabytes}")
    if not is_once or late > MOST_GROWTH * early:
        sys.exit("The targets are each answer once in the log, and flat memory.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["speed", "soak"])
    parser.add_argument("--seconds", type=float, default=10, help="of each server's time with 32 clients")
    parser.add_argument("--root", help="a store to keep the trained models in, for the next call")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        config = load_config(EXAMPLE, root=arguments.root or folder)
        trained = len(Registry(Workspace.of(config)).state().versions)
        for day in DAYS[trained : 1 if arguments.check == "speed" else 2]:
            mlcore("run", EXAMPLE, "--root", config.root, "--date", day.name, "--skip-gate")
        rows = pd.read_csv(next(DAYS[0].iterdir()))[list(config.features)].dropna().to_dict("records")
        if arguments.check == "speed":
            speed(config, rows, arguments.seconds)
        else:
            soak(config, rows)


if __name__ == "__main__":
    main()
