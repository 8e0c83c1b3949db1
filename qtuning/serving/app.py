"""The routes, and the status code of each error."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from importlib.metadata import version
from importlib.resources import files
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from jinja2 import Template
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from qtuning.errors import InputError, MachineError, NotFoundError, StoreError
from qtuning.records import Record
from qtuning.serving.absence import why_absent
from qtuning.serving.access import TOKEN_VARIABLE, Access
from qtuning.serving.bodies import (
    Accepted,
    Answers,
    Body,
    Feedback,
    Health,
    Problem,
    Question,
    Readiness,
    ServedTask,
    Tasks,
)
from qtuning.serving.follower import log
from qtuning.serving.requests import TOO_LARGE, is_cross_site, read_body, while_wanted
from qtuning.serving.service import BusyError, NotStoredError, Service

_GUARD = {
    401: "The bearer token is missing or wrong.",
    403: "The server has no token, and the request is not addressed to localhost, or another site's page sent it.",
}
_OF_PREDICT = {
    **_GUARD,
    404: "No such task at that revision, or no such revision, or one that clients may not name.",
    413: TOO_LARGE,
    422: "The body is not as described, or a text_pair does not fit its task.",
    429: "The waiting line is full.",
    503: "The store or the GPU cannot give what the request needs, or the server is stopping.",
}
_OF_FEEDBACK = {
    **_GUARD,
    404: "No such task, or the server was started without --record.",
    413: TOO_LARGE,
    422: "The body is not as described, or a correction does not fit its task, or the task has no such label.",
    503: "The corrections could not be stored. Send them again.",
}
_UNAVAILABLE: dict[type[Exception], str] = {
    MachineError: "The GPU cannot answer now.",
    StoreError: "The store cannot give what this needs.",
    NotStoredError: "The feedback could not be stored, so send it again.",
}
_EXAMPLE = {
    "label": "lost_card",
    "probabilities": {"card_declined": 0.04, "lost_card": 0.96},
    "unsure": False,
    "cut": False,
}
_PAGE_POLICY = "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; img-src data:"

Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def make_app(service: Service, access: Access) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with service.running():
            yield
            await asyncio.sleep(0.1)  # Requests that were cut off send their answers before the model is waited for.

    async def admit(request: Request, bearer: Bearer) -> None:
        if not access.accepts_token(bearer.credentials if bearer else ""):
            raise HTTPException(401, _GUARD[401], {"WWW-Authenticate": "Bearer"})
        if not access.accepts_host(request.headers.get("host", "localhost")):
            raise HTTPException(403, f"Ask for localhost. To answer under other names, set {TOKEN_VARIABLE}.")
        # Any page that a person opens may post to localhost, and what is recorded can become training data.
        if service.recorder and access.token is None and request.method == "POST" and is_cross_site(request):
            raise HTTPException(403, "A server that records takes no request from another site's page.")

    app = FastAPI(title="qtuning", version=version("qtuning"), lifespan=lifespan, docs_url=None, redoc_url=None)
    guarded, follower, metrics = [Depends(admit)], service.follower, service.metrics
    static = files("qtuning.serving") / "static"
    page, manual = (static / "page.html").read_bytes(), (static / "docs.html").read_text("utf-8")
    scripts = {name: (static / f"{name}.js").read_bytes() for name in ("page", "correction")}

    refused = _problems(_GUARD)
    answered = _documented(Question, Answers, {"revision": 6, "results": [_EXAMPLE]}, _OF_PREDICT)

    @app.post("/v1/predict", dependencies=guarded, **answered)
    async def predict(request: Request) -> Response:
        """Answers the items in order. A change to the stream reaches all of a request's items or none."""
        started, status = time.perf_counter(), 500
        try:
            question = await read_body(request, Question)
            with _as_statuses():
                response = JSONResponse(await while_wanted(request, service.answer(question)))
            status = response.status_code
            metrics.seconds.observe(time.perf_counter() - started)
            return response
        except HTTPException as refusal:
            status = refusal.status_code
            raise
        except asyncio.CancelledError:  # Only a server whose time for stopping has run out does this.
            status = 503
            return JSONResponse({"detail": "The server is stopping. Ask again."}, status, {"Retry-After": "1"})
        finally:
            metrics.requests.labels(status).inc()

    @app.post("/v1/feedback", dependencies=guarded, **_documented(Feedback, Accepted, {"accepted": 1}, _OF_FEEDBACK))
    async def feedback(request: Request) -> Accepted:
        """Keeps corrections for `qtuning watch` to append. They are on the disk before the reply is sent."""
        items = (await read_body(request, Feedback)).items
        try:
            with _as_statuses():
                await service.keep_feedback(items)
        except asyncio.CancelledError:
            raise HTTPException(503, "The server is stopping. Send it again.", {"Retry-After": "1"}) from None
        return Accepted(accepted=len(items))

    @app.get("/v1/tasks", dependencies=guarded, responses=refused)
    async def tasks() -> Tasks:
        """The tasks that answer, in the order of their arrival."""
        served = follower.served
        return Tasks(
            revision=served.current.number,
            tasks=list(served.tasks.values()),
            releases=served.current.revision.releases,
            feedback=service.recorder is not None,
        )

    absent = {"model": Problem, "description": "The task does not answer, and `detail` says why."}

    @app.get("/v1/tasks/{name}", dependencies=guarded, responses={**refused, 404: absent, 422: {"model": Problem}})
    def task(name: str) -> ServedTask:
        """One task, or why it does not answer."""
        served = follower.served
        if found := next((one for one in served.tasks.values() if one.name == name), None):
            return found
        try:
            raise HTTPException(404, why_absent(served, follower.at, name))
        except StoreError as error:
            raise HTTPException(404, "The store, which could say why, does not answer.") from error

    @app.get("/healthz")
    async def health(request: Request, bearer: Bearer) -> Health:
        """The state of the server and its store. It is always 200, since a restart would not bring a store back."""
        try:
            await admit(request, bearer)
        except HTTPException:
            return follower.health().model_copy(update={"stopped": None})
        return follower.health()

    @app.get("/readyz", responses={503: {"model": Readiness}})
    async def ready(response: Response) -> Readiness:
        """Whether the server takes more requests. It is 503 while the waiting line is full."""
        response.status_code = 200 if service.has_room else 503
        return Readiness(ready=service.has_room)

    @app.get("/metrics", dependencies=guarded, response_class=Response, responses=refused)
    async def scrape() -> Response:
        """The metrics, in Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def show_page() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})

    @app.get("/docs", include_in_schema=False)
    async def show_manual() -> Response:
        """Renders the OpenAPI document. FastAPI's own page for that needs a CDN."""
        template = Template(manual, autoescape=True)
        return HTMLResponse(template.render(api=app.openapi()), headers={"Content-Security-Policy": _PAGE_POLICY})

    @app.get("/{name}.js", include_in_schema=False)
    async def show_script(name: str) -> Response:
        if name not in scripts:
            raise HTTPException(404)
        return Response(scripts[name], media_type="text/javascript")

    return app


@contextmanager
def _as_statuses() -> Iterator[None]:
    """Turns our errors into HTTP statuses. The cause of a 503 goes only to the log, since it may name a path."""
    try:
        yield
    except BusyError as error:
        raise HTTPException(429, str(error), {"Retry-After": "1"}) from error
    except InputError as error:
        raise HTTPException(404 if isinstance(error, NotFoundError) else 422, str(error)) from error
    except tuple(_UNAVAILABLE) as error:
        log.warning("%s", error)
        cause = next(words for kind, words in _UNAVAILABLE.items() if isinstance(error, kind))
        raise HTTPException(503, f"{cause} The server's log says why.", {"Retry-After": "5"}) from error


def _documented(body: type[Body], reply: type[Record], example: Any, refusals: Mapping[int, str]) -> dict[str, Any]:
    """What FastAPI needs to describe a route that reads its own body."""
    schema = {"required": True, "content": {"application/json": {"schema": body.whole_schema()}}}
    responses = {200: {"content": {"application/json": {"example": example}}}, **_problems(refusals)}
    return {"response_model": reply, "responses": responses, "openapi_extra": {"requestBody": schema}}


def _problems(meanings: Mapping[int, str]) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Problem, "description": meaning} for status, meaning in meanings.items()}
