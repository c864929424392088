"""The model card of a version that has been live. It holds no row of the data, and retention never removes it."""

from collections.abc import Mapping

from mlcore.records.evaluation import IMPORTANCE_FILE, Evaluation, Importance
from mlcore.records.monitoring import SliceScore
from mlcore.records.registry import Version
from mlcore.records.report import CardFacts
from mlcore.records.training import Transformed
from mlcore.report.rendering import render
from mlcore.report.standing import Standings
from mlcore.runs.plan import Plan
from mlcore.storage.workspace import Workspace

_FEWEST_SLICE_ROWS = 10
"""A smaller slice would come close to showing rows."""


def write_card(workspace: Workspace, standings: Standings, number: int) -> None:
    """The facts are stored once, while the run that knows them exists. The page follows the version's history."""
    facts = workspace.cards / f"{number}.json"
    if not facts.exists():
        _gathered(workspace, standings.state.versions[number]).create(facts)
    (workspace.cards / f"{number}.html").write_bytes(card_page(workspace, standings, number).encode(errors="replace"))


def card_page(workspace: Workspace, standings: Standings, number: int, links: Mapping[str, str] | None = None) -> str:
    version = standings.state.versions[number]
    return render(
        "card.html",
        name=workspace.home.name,
        version=version,
        facts=CardFacts.read_if_present(workspace.cards / f"{number}.json") or _gathered(workspace, version),
        standing=standings.of_version(number),
        events=standings.history(number),
        links=links or {},
    )


def _gathered(workspace: Workspace, version: Version) -> CardFacts:
    plan = Plan.read_if_present(workspace.home / version.run / "plan.json")
    evaluated = workspace.outputs("evaluate", Evaluation).find(version.outputs["evaluate"])
    transformed = workspace.outputs("transform", Transformed).find_trimmed(version.outputs["transform"])
    if plan is None or plan.date != version.date:
        return CardFacts()
    config = plan.config
    explained = Importance.read_if_present(evaluated.files / IMPORTANCE_FILE) if evaluated else None
    return CardFacts(
        owner=config.card.owner,
        purpose=config.card.purpose,
        task=config.task,
        label=config.label,
        features={
            name: each.type + f", read by {each.encoder}" * bool(each.encoder) for name, each in config.features.items()
        },
        source=config.data.query or config.data.origin,
        rows=transformed.value.rows if transformed else {},
        model_type=plan.model_type,
        revision=plan.revision,
        code={name.rpartition("/")[2]: code.digest() for name, code in plan.code.items() if code.sources},
        importance=explained.importance if explained else {},
        slices=[
            SliceScore(column=each.column, value=each.value, rows=each.rows, score=each.comparison.candidate)
            for each in (evaluated.value.slices if evaluated else [])
            if each.rows >= _FEWEST_SLICE_ROWS
        ],
    )
