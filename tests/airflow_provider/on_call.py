"""Made-up nights as someone on call meets them: with results, reports and cards, and on the Models page."""

import datetime as dt
import html
import re
from dataclasses import dataclass, field

from mlcore.errors import DataError
from mlcore.pipeline.stages.plan import plan
from mlcore.pipeline.stages.runner import run_here
from mlcore.records.registry import Answer
from mlcore.report import write_report
from mlcore_airflow.ui.actions import actions_for
from mlcore_airflow.ui.catalog import DagRun, Listing
from mlcore_airflow.ui.overview import read_overview
from mlcore_airflow.ui.pages import models_page
from mlcore_airflow.ui.troubles import troubles_of
from tests.registry.nights import Nights, day


def now():
    return dt.datetime.now(dt.UTC)


def text_of(page):
    """What a person reads, without hovering."""
    page = page if isinstance(page, str) else page.read_bytes().decode()
    page = re.sub(r"(?s)<(style|script|title)\b.*?</\1>|</?code>", "", page)
    return html.unescape(" ".join(re.sub(r"<[^>]+>", " ", page).split()))


def header_of(file):
    return text_of(re.search(r"(?s)<header.*?</header>", file.read_bytes().decode())[0])


@dataclass
class OnCall(Nights):
    dag_runs: list = field(default_factory=list)
    """What Airflow's database would say."""

    def night(self, number, *overrides, answer=None, **options):
        return self.finish(self.prepare(number, *overrides, **options), answer)

    def finish(self, run, answer=None, answered=None):
        """`answer` is whether the model was approved, by whom and why."""
        if answer:
            approved, by, reason = answer
            run.record_answer(Answer(approved=approved, by=by, time=answered or now(), reason=reason))
            if not approved:
                run.withhold("it was refused.")
        run_here(run, "publish")
        return run

    def stopped(self, number, began=None, **options):
        for each in {number, began or number}:
            self.write_day(each)
        run = plan(self.config(), day(number), **options)
        message = "Validation stopped:\n- Sizes have grown.\nCorrect the files, or run `mlcore accept`."
        run.record_failure(DataError(message, day_to_accept=day(began or number)), "validate")
        write_report(run)
        return run

    def in_airflow(self, run_id, state, **fields):
        self.dag_runs = [DagRun(run_id, state, now(), **fields), *(x for x in self.dag_runs if x.run_id != run_id)]

    def listing(self, **fields):
        return Listing("p", self.workspace, self.dag_runs, **fields)

    def overview(self):
        return read_overview(self.listing())

    def actions(self):
        return actions_for(self.listing(), read_overview(self.listing(), in_full=False))

    def troubles(self):
        """The pipeline's line, as the words of each badge and the text beside it."""
        line = troubles_of(self.listing(), read_overview(self.listing(), in_full=False))
        return {each.words: each.text for each in line}

    def html(self, **fields):
        return models_page([self.listing(**fields)], may_act=lambda _: True)

    def page(self, **fields):
        """Without what is folded away."""
        return text_of(re.sub(r"(?s)<details.*?</details>", "", self.html(**fields)))

    def card(self, number):
        return self.workspace.cards / f"{number}.html"
