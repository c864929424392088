"""Writes the made-up order log of the `orders` example. Customers order at their own pace, and some leave for good."""

import datetime as dt
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parents[1] / "dags/data/orders"
FIRST_DAY, DAYS, CUSTOMERS = dt.date(2024, 3, 1), 90, 600


def main() -> None:
    random = np.random.default_rng(0)
    pace = random.gamma(1.2, 0.1, CUSTOMERS)
    usual_amount = random.lognormal(3.3, 0.5, CUSTOMERS)
    joins = random.uniform(-150, DAYS, CUSTOMERS)
    # Those who spend more stay longer.
    leaves = joins + random.exponential(5 * usual_amount)
    FOLDER.mkdir(exist_ok=True)
    for number in range(DAYS):
        day = FIRST_DAY + dt.timedelta(days=number)
        buyers = random.permutation(
            np.repeat(range(CUSTOMERS), random.poisson(pace * (joins < number) * (number < leaves)))
        )
        minutes = np.sort(random.integers(7 * 60, 23 * 60, len(buyers)))
        amounts = usual_amount[buyers] * random.lognormal(0, 0.3, len(buyers))
        lines = [
            f"{day} {minute // 60:02}:{minute % 60:02},c{buyer:03},{amount:.2f}"
            for minute, buyer, amount in zip(minutes, buyers, amounts, strict=True)
        ]
        (FOLDER / f"{day}.csv").write_text("\n".join(["ordered_at,customer,amount", *lines, ""]))


if __name__ == "__main__":
    main()
