"""The plugin's routes. Airflow gives a plugin's routes no login, so the app asks for one on all of them."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.base_user import BaseUser
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails
from airflow.api_fastapi.core_api.security import GetUserDep, get_user, requires_access_dag
from airflow.configuration import conf
from airflow.models import DagModel
from fastapi import APIRouter, Depends, FastAPI, Form, Request
from fastapi import Path as InPath
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from itsdangerous import BadSignature, URLSafeTimedSerializer
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from mlcore.errors import MlcoreError
from mlcore.registry.log import Registry
from mlcore.report.card import card_page
from mlcore.report.header import restated
from mlcore.report.standing import Standing, Standings
from mlcore.runs.run import Run, plans_in, run_folder
from mlcore.storage import Location
from mlcore.storage.local import LocalLocation
from mlcore_airflow import links
from mlcore_airflow.ui.actions import UPDATE_TARGETS, actions_for
from mlcore_airflow.ui.catalog import Listing, listings
from mlcore_airflow.ui.outcomes import outcome_of, standing_in_airflow
from mlcore_airflow.ui.overview import Overview, read_overview
from mlcore_airflow.ui.pages import SCRIPT_HASH, models_page, pipeline_page, render

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; frame-ancestors 'self'"
_PAGE_POLICY = f"{_POLICY}; form-action 'self'; script-src '{SCRIPT_HASH}'"
# Whoever can write to the store can write a report. The sandbox keeps it away from Airflow's origin.
_REPORT_POLICY = f"{_POLICY}; form-action 'none'; sandbox"
_TITLES = {401: "Log in first", 403: "No access", 404: "Nothing here", 409: "Nothing was done"}
_NO_REPORT = "This run has no report. One is written when a planned run ends or fails, and retention removes it later."
_CHANGED = "Things have changed since the page was opened. Open the Models page again."
_CONFIRM_SECONDS = 3600
_THEME_COOKIE = "mlcore_theme"

Segment = Annotated[str, InPath(pattern=r"^[A-Za-z0-9_-]{1,200}$")]

app = FastAPI(dependencies=[Depends(get_user)], openapi_url=None)
_of_dag = APIRouter(prefix="/dags/{dag_id}/{pipeline}", dependencies=[Depends(requires_access_dag(method="GET"))])


class Confirmation(BaseModel):
    token: str = ""
    reason: str = ""
    rollout: Literal["live", "shadow", "share"] = "live"
    percent: float = Field(10, gt=0, lt=100)

    @property
    def trial(self) -> dict[str, object]:
        return {"shadow": self.rollout == "shadow", "traffic": self.percent / 100 if self.rollout == "share" else None}


def _listing(dag_id: str, pipeline: str, run_id: str | None = None) -> Listing:
    for listing in listings([dag_id], run_id):
        if listing.name == pipeline:
            return listing
    raise HTTPException(404, f"The DAG {dag_id} has no pipeline named {pipeline}.")


ListingDep = Annotated[Listing, Depends(_listing)]


def _is_allowed(user: BaseUser, dag_id: str, method: Literal["POST", "PUT"], entity: DagAccessEntity) -> bool:
    details = DagDetails(id=dag_id, team_name=DagModel.get_team_name(dag_id))
    return get_auth_manager().is_authorized_dag(method=method, access_entity=entity, details=details, user=user)


def _may_trigger(user: BaseUser, dag_id: str) -> bool:
    return _is_allowed(user, dag_id, "POST", DagAccessEntity.RUN)


def _overview_to_act_on(listing: ListingDep, user: GetUserDep) -> Overview:
    if not _may_trigger(user, listing.dag_id):
        raise HTTPException(403, f"This needs the permission to trigger {listing.dag_id}.")
    with listing.credentials():
        return read_overview(listing, in_full=False)


OverviewDep = Annotated[Overview, Depends(_overview_to_act_on)]


@app.get("/")
def models(user: GetUserDep) -> HTMLResponse:
    readable = listings(get_auth_manager().get_authorized_dag_ids(user=user, method="GET"))
    return _html(models_page(readable, lambda dag_id: _may_trigger(user, dag_id)))


@_of_dag.get("/")
def pipeline_in_full(listing: ListingDep, user: GetUserDep) -> HTMLResponse:
    return _html(pipeline_page(listing, _may_trigger(user, listing.dag_id)))


@_of_dag.get("/actions/{name}")
def ask_to_confirm(listing: ListingDep, overview: OverviewDep, name: str, user: GetUserDep) -> HTMLResponse:
    if (action := actions_for(listing, overview).get(name)) is None:
        raise HTTPException(409, _CHANGED)
    if action.approves and not _is_allowed(user, listing.dag_id, "PUT", DagAccessEntity.HITL_DETAIL):
        raise HTTPException(403, "This version has no approval, so this needs the permission to give one.")
    token = _tokens(listing, user).dumps(action.effect)
    return _html(render("confirm.html", listing=listing, action=action, token=token))


@_of_dag.post("/actions/{name}")
def act(
    listing: ListingDep, overview: OverviewDep, name: str, user: GetUserDep, form: Annotated[Confirmation, Form()]
) -> RedirectResponse:
    """The browser sends Airflow's cookie with a form from any page. Only ours can hold the token."""
    try:
        confirmed, since = _tokens(listing, user).loads(form.token, max_age=_CONFIRM_SECONDS, return_timestamp=True)
    except BadSignature:
        raise HTTPException(403, "The confirmation has expired, or is not from the Models page. Start there.") from None
    actions, by, reason = actions_for(listing, overview), user.get_name(), form.reason.strip()
    if not reason:
        raise HTTPException(409, "A reason is needed, for whoever comes next. Go back and give one.")
    done = [(each.by, each.reason) for each in overview.state.history if each.time >= since]
    done += [(each.by, each.conf.get("accept_reason", "")) for each in listing.runs if each.time >= since]
    with listing.credentials():
        if (action := actions.get(name)) and action.effect == confirmed:
            action.perform(by, reason, **(form.trial if action.may_try else {}))
        elif (by, reason) not in done and (action or name != UPDATE_TARGETS):
            raise HTTPException(409, _CHANGED)
        # The second click of two. It ends as the first does, which may still be waiting for a target.
        elif UPDATE_TARGETS in actions:
            actions[UPDATE_TARGETS].perform(by, reason)
    return RedirectResponse(links.pipeline_url(listing.dag_id, listing.name), status_code=303)


@_of_dag.get("/report")
def report_of_dag_run(request: Request, listing: ListingDep, run_id: str) -> HTMLResponse:
    with listing.credentials():
        for folder in plans_in(run_folder(listing.workspace, run_id))[:1]:
            return _report(request, listing, folder)
    if dag_run := listing.run(run_id):
        return _run_page(listing, run_id, standing_in_airflow(dag_run, listing))
    raise HTTPException(404, _NO_REPORT)


@_of_dag.get("/runs/{run}/{plan}/report")
def report_of_plan(request: Request, listing: ListingDep, run: Segment, plan: Segment) -> HTMLResponse:
    with listing.credentials():
        return _report(request, listing, listing.workspace.runs / run / plan)


@_of_dag.get("/cards/{version}")
def model_card(request: Request, listing: ListingDep, version: int) -> HTMLResponse:
    with listing.credentials():
        state = Registry(listing.workspace).state()
        if version not in state.was_live:
            raise HTTPException(404, f"Version {version} has never been live, so it has no model card.")
        return _sandboxed(
            request, lambda: card_page(listing.workspace, Standings(state), version, _links_back(listing))
        )


app.include_router(_of_dag)


@app.exception_handler(HTTPException)
def _refusal(request: Request, error: HTTPException) -> HTMLResponse:
    text = "Log in to Airflow, then open this address again." if error.status_code == 401 else error.detail
    return _html(render("message.html", title=_TITLES.get(error.status_code, "Refused"), text=text), error.status_code)


@app.exception_handler(RequestValidationError)
def _malformed(request: Request, error: RequestValidationError) -> HTMLResponse:
    if request.method == "POST":
        problems = " ".join(f"{each['loc'][-1]}: {each['msg']}." for each in error.errors())
        return _refusal(request, HTTPException(409, f"{problems} Go back and correct that."))
    return _refusal(request, HTTPException(404, "No report or model card has this address."))


@app.exception_handler(MlcoreError)
def _failed(request: Request, error: MlcoreError) -> HTMLResponse:
    title = "The action did not finish" if request.method == "POST" else "The store cannot be read"
    return _html(render("message.html", title=title, text=str(error)), status=503)


def _tokens(listing: Listing, user: BaseUser) -> URLSafeTimedSerializer:
    salt = f"mlcore/{listing.dag_id}/{listing.name}/{user.get_id()}"
    return URLSafeTimedSerializer(conf.get("api", "secret_key"), salt)


def _report(request: Request, listing: Listing, folder: Location) -> HTMLResponse:
    if not _is_inside(folder / "report.html", listing.workspace.home) or not (folder / "plan.json").exists():
        raise HTTPException(404, _NO_REPORT)
    run, standings = Run.open(folder.url), Standings(Registry(listing.workspace).state())
    if not run.report.exists():
        return _run_page(listing, run.plan.run_id, outcome_of(run, standings, listing).standing)
    back, result = _links_back(listing), run.result()
    if dag_run := listing.run(run.plan.run_id):
        back["DAG run"] = links.run_url(listing.dag_id, dag_run.run_id)
        if dag_run.awaits_approval:
            back["Approve or refuse"] = links.approval_url(listing.dag_id, dag_run.run_id)
    if result and result.version in standings.state.was_live:
        back["Model card"] = links.pipeline_url(listing.dag_id, listing.name, f"cards/{result.version}")
    return _sandboxed(request, lambda: restated(run, standings, back))


def _run_page(listing: Listing, run_id: str, standing: Standing) -> HTMLResponse:
    return _html(render("run.html", listing=listing, run_id=run_id, standing=standing))


def _sandboxed(request: Request, page: Callable[[], str]) -> HTMLResponse:
    """Airflow's theme is kept where only a script can read it. So a browser first gets a page that sends it here."""
    theme = request.cookies.get(_THEME_COOKIE)
    if theme is None and "text/html" in request.headers.get("accept", ""):
        return _html(render("theme.html"))
    content = page()
    if theme in ("light", "dark"):
        content = content.replace("color-scheme: light dark", f"color-scheme: {theme}", 1)
        content = content.replace("(prefers-color-scheme: dark)", "all" if theme == "dark" else "not all", 1)
    response = _html(content.encode(errors="replace"), policy=_REPORT_POLICY)
    response.delete_cookie(_THEME_COOKIE)
    return response


def _links_back(listing: Listing) -> dict[str, str]:
    return {
        "Models": links.models_url(),
        listing.name: links.pipeline_url(listing.dag_id, listing.name),
        "DAG": links.dag_url(listing.dag_id),
    }


def _is_inside(file: Location, folder: Location) -> bool:
    """On a disk, a symbolic link could lead elsewhere."""
    return not isinstance(file, LocalLocation) or Path(file.url).resolve().is_relative_to(Path(folder.url).resolve())


def _html(content: str | bytes, status: int = 200, policy: str = _PAGE_POLICY) -> HTMLResponse:
    headers = {"Content-Security-Policy": policy, "X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
    return HTMLResponse(content, status, headers)
