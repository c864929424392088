"""The morning's scores of the default model on the flights: `python -m benchmarks.scoring`.

It times reasons, and a large day to Parquet and to PostgreSQL. The server runs on this machine, so its work counts in
the time, though not in the CPU seconds or the memory.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import workload
from benchmarks.from_postgres import children_cpu_seconds
from benchmarks.measuring import Measured, mlcore
from tests.postgres import running_postgres

LEAST_REASONS_A_SECOND = 2000
MOST_RATIO = 2
MOST_GROWTH = 1.25
"""Of the peak memory, for four times the rows."""
DAYS = 14


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--reason-rows", type=int, default=50_000)
    parser.add_argument("--data", type=Path, default=workload.PUBLIC_DATA)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, running_postgres() as server:
        folder, flights = Path(name), workload.flights(arguments.data)
        workload.write_drawn_days(arguments.data, folder, DAYS, 2000)
        sizes = {"few": 100, "reasons": arguments.reason_rows, "quarter": arguments.rows // 4, "whole": arguments.rows}
        days = {size: workload.day_number(DAYS + number) for number, size in enumerate(sizes, 1)}
        for size, rows in sizes.items():
            drawn = flights.sample(rows, replace=True, random_state=rows).assign(id=np.arange(rows))
            (day := folder / f"data/{days[size]}").mkdir()
            drawn[["id", *workload.NUMBERS, *workload.CATEGORIES]].to_parquet(day / "flights.parquet", index=False)
        data, predict = {"path": "data/{date}/*"}, {"key": "id", "output": "scores/{date}.parquet"}
        file = workload.write_pipeline(folder, DAYS, data=data, model={}, predict=predict, validate={"min_rows": 1})
        mlcore("run", file, "--date", workload.day_number(DAYS))

        def scored(title: str, size: str, *options: object) -> Measured:
            before = children_cpu_seconds()
            run = mlcore("predict", file, "--date", days[size], *options)
            cpu = children_cpu_seconds() - before
            print(f"{title}: {run.result['rows']:,} rows, {run.seconds:.1f} s, {cpu:.1f} CPU s, {run.peak_gb:.2f} GB")
            return run

        table = "--set", f"predict.output={{connection: '{server.url}', table: scores}}"
        few, many = (scored("Three reasons", size, "--reasons", 3) for size in ("few", "reasons"))
        quarter = scored("PostgreSQL", "quarter", *table)
        # The first of the two also validates the day, which the second finds done. That counts against PostgreSQL.
        postgres, parquet = scored("PostgreSQL", "whole", *table), scored("Parquet", "whole")
    speed = (sizes["reasons"] - sizes["few"]) / (many.seconds - few.seconds)
    ratio, growth = postgres.seconds / parquet.seconds, postgres.peak_gb / quarter.peak_gb
    print(
        f"Reasons: {speed:,.0f} rows a second after the start. PostgreSQL takes {ratio:.2f} times as long as Parquet."
    )
    if speed < LEAST_REASONS_A_SECOND or ratio > MOST_RATIO or growth > MOST_GROWTH:
        sys.exit(f"The targets are {LEAST_REASONS_A_SECOND:,} rows a second, {MOST_RATIO} times, and flat memory.")


if __name__ == "__main__":
    main()
