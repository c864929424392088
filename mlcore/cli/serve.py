"""`mlcore serve`."""

from typing import Annotated

from typer import Option

from mlcore.cli.command import Invocation
from mlcore.serving import server


def serve(
    cli: Invocation,
    host: Annotated[str, Option(help=f"Any but a loopback address needs {server.TOKEN_VARIABLE}.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65_535)] = 8501,
    workers: Annotated[int, Option(metavar="N", min=1, help="Processes, each with its own copy of the model.")] = 1,
    behind_proxy: Annotated[bool, Option("--behind-proxy", help="A proxy does the login: need no token.")] = False,
    max_body_mb: Annotated[float, Option(min=0, help="A larger request gets 413.")] = 8,
    max_rows: Annotated[int, Option(min=1, help="A request with more rows gets 413.")] = 10_000,
    max_queue: Annotated[int, Option(min=1, help="While a worker has so many requests, the next gets 429.")] = 512,
    max_history_days: Annotated[int, Option(min=0, help="How many days old a filled-in history may be.")] = 1,
) -> None:
    """Answer HTTP requests with the live version, and follow promotions and rollbacks."""
    _ = cli.config  # A wrong setting is reported once, and before any worker starts.
    options = server.Options(
        file=cli.file,
        overrides=cli.overrides or [],
        root=cli.root,
        behind_proxy=behind_proxy,
        max_body_mb=max_body_mb,
        max_rows=max_rows,
        max_queue=max_queue,
        max_history_days=max_history_days,
    )
    server.serve(options, host, port, workers)
