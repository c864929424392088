"""The top of a run's report: how its version stands now, and what the run did.

It is the only part that changes once a run has ended, and can be replaced without the run's outputs.
"""

import re
from collections.abc import Mapping

from mlcore.records.run import RunResult
from mlcore.report.rendering import render
from mlcore.report.standing import Standings
from mlcore.runs.run import Run

_HEADER = re.compile(r'<header class="verdict.*?</header>', re.DOTALL)
_TITLE_STATUS = re.compile(r"(<title>[^<:]*)[^<]*")


def header_of(run: Run, result: RunResult | None, standings: Standings, links: Mapping[str, str] | None = None) -> str:
    """`links` are given where the page is served, and so can also tell what is live at this moment."""
    return render(
        "header.html",
        plan=run.plan,
        standing=standings.of_run(run, result),
        gate_skipped=run.plan.skip_gate and run.stage("evaluate"),
        failure=run.failure(),
        live=standings.state.live,
        links=links or {},
    )


def restated(run: Run, standings: Standings, links: Mapping[str, str] | None = None) -> str:
    """The run's stored report, under a header that is true now."""
    page = _TITLE_STATUS.sub(r"\1", run.report.read_bytes().decode(), count=1)
    return _HEADER.sub(lambda _: header_of(run, run.result(), standings, links), page, count=1)
