"""Runs a Hypothesis state machine, with a fixed seed and a new folder for each sequence of steps."""

import tempfile
from pathlib import Path

from hypothesis import HealthCheck, seed, settings
from hypothesis.stateful import run_state_machine_as_test


def run_in_any_order(machine_in, folder, *, sequences, steps):
    limits = settings(
        max_examples=sequences,
        stateful_step_count=steps,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(0)(lambda: machine_in(Path(tempfile.mkdtemp(dir=folder)))), settings=limits)
