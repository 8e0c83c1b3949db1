"""The routes, and the status code of each error."""

import asyncio
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from importlib.metadata import version
from importlib.resources import files
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from jinja2 import Template
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import ValidationError
from starlette.requests import ClientDisconnect

from qtuning.errors import InputError, MachineError, NotFoundError, StoreError
from qtuning.serving.absence import why_absent
from qtuning.serving.access import TOKEN_VARIABLE, Access
from qtuning.serving.bodies import (
    BODY_BYTES,
    BODY_ITEMS,
    Answers,
    Health,
    Problem,
    Question,
    Readiness,
    ServedTask,
    Tasks,
)
from qtuning.serving.follower import log
from qtuning.serving.service import BusyError, Service

_REFUSALS = {
    401: "The bearer token is missing or wrong.",
    403: "The server has no token, and the request is not addressed to localhost.",
    404: "No such task at that revision, or no such revision, or one that clients may not name.",
    413: f"The body has more than {BODY_BYTES} bytes or {BODY_ITEMS} items.",
    422: "The body is not as described, or a text_pair does not fit its task.",
    429: "The waiting line is full.",
    503: "The store or the GPU cannot give what the request needs, or the server is stopping.",
}
_EXAMPLE = {"label": "lost_card", "probabilities": {"card_declined": 0.04, "lost_card": 0.96}, "unsure": False}
_RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"model": Problem, "description": meaning} for status, meaning in _REFUSALS.items()
}
_GUARDED: dict[int | str, dict[str, Any]] = {status: _RESPONSES[status] for status in (401, 403)}
_PREDICT: dict[str, Any] = {
    "response_model": Answers,
    "responses": {
        200: {"content": {"application/json": {"example": {"revision": 6, "results": [_EXAMPLE]}}}},
        **_RESPONSES,
    },
    "openapi_extra": {
        "requestBody": {"required": True, "content": {"application/json": {"schema": Question.whole_schema()}}}
    },
}
_EITHER = {"revision": "Give a revision number or a tag", "id": "Give an integer, or a string of up to 200 characters"}
"""For the fields that take one of two types. Pydantic's first message names only one."""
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
            raise HTTPException(401, _REFUSALS[401], {"WWW-Authenticate": "Bearer"})
        if not access.accepts_host(request.headers.get("host", "localhost")):
            raise HTTPException(403, f"Ask for localhost. To answer under other names, set {TOKEN_VARIABLE}.")

    app = FastAPI(title="qtuning", version=version("qtuning"), lifespan=lifespan, docs_url=None, redoc_url=None)
    guarded, follower, metrics = [Depends(admit)], service.follower, service.metrics
    page, script = ((files("qtuning.serving") / "static" / name).read_bytes() for name in ("page.html", "page.js"))

    @app.post("/v1/predict", dependencies=guarded, **_PREDICT)
    async def predict(request: Request) -> Response:
        """Answers the items in order. A change to the stream reaches all of a request's items or none."""
        started, status = time.perf_counter(), 500
        try:
            response = JSONResponse(await _while_wanted(request, _answer(service, await _read_question(request))))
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

    @app.get("/v1/tasks", dependencies=guarded, responses=_GUARDED)
    async def tasks() -> Tasks:
        """The tasks that answer, in the order of their arrival."""
        served = follower.served
        return Tasks(
            revision=served.current.number, tasks=list(served.tasks.values()), releases=served.current.revision.releases
        )

    absent = {"model": Problem, "description": "The task does not answer, and `detail` says why."}

    @app.get("/v1/tasks/{name}", dependencies=guarded, responses={**_GUARDED, 404: absent, 422: {"model": Problem}})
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
        """Always 200: a restart would not bring a store back, and would lose what still answers."""
        try:
            await admit(request, bearer)
        except HTTPException:
            return follower.health().model_copy(update={"stopped": None})
        return follower.health()

    @app.get("/readyz", responses={503: {"model": Readiness}})
    async def ready(response: Response) -> Readiness:
        """503 while the waiting line is full."""
        response.status_code = 200 if service.has_room else 503
        return Readiness(ready=service.has_room)

    @app.get("/metrics", dependencies=guarded, response_class=Response, responses=_GUARDED)
    async def scrape() -> Response:
        """In Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def show_page() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})

    @app.get("/docs", include_in_schema=False)
    async def show_manual() -> Response:
        """FastAPI's own page needs a CDN."""
        template = Template((files("qtuning.serving") / "static/docs.html").read_text("utf-8"), autoescape=True)
        return HTMLResponse(template.render(api=app.openapi()), headers={"Content-Security-Policy": _PAGE_POLICY})

    @app.get("/page.js", include_in_schema=False)
    async def show_script() -> Response:
        return Response(script, media_type="text/javascript")

    return app


async def _read_question(request: Request) -> Question:
    """Counts bytes as they come, since a chunked body states no length. A refusal never repeats the texts."""
    too_large = HTTPException(413, f"{_REFUSALS[413]} Send it in parts.")
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > BODY_BYTES:
                raise too_large
        return Question.model_validate_json(body)
    except ClientDisconnect as error:
        raise HTTPException(400, "The client left before its body had come.") from error
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "too_long":
            raise too_large from error
        place, message = first["loc"], first["msg"]
        if len(place) > 1 and place[-2] in _EITHER:
            place, message = place[:-1], _EITHER[str(place[-2])]
        raise HTTPException(422, f"{'.'.join(map(str, place))[:200] or 'body'}: {message}.") from error


async def _while_wanted(request: Request, work: Coroutine[Any, Any, dict[str, Any]]) -> dict[str, Any]:
    """Once the body has been read, the only message left to come is that the client has gone."""
    answer, gone = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([answer, gone], return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            raise HTTPException(499, "The client left before its answer was ready.")
        return answer.result()
    finally:
        answer.cancel()
        gone.cancel()


async def _answer(service: Service, question: Question) -> dict[str, Any]:
    try:
        return await service.answer(question)
    except BusyError as error:
        raise HTTPException(429, str(error), {"Retry-After": "1"}) from error
    except InputError as error:
        raise HTTPException(404 if isinstance(error, NotFoundError) else 422, str(error)) from error
    except MachineError as error:
        log.warning("%s", error)
        raise HTTPException(
            503, "The GPU cannot answer now. The server's log says why.", {"Retry-After": "5"}
        ) from error
    except StoreError as error:
        log.warning("%s", error)  # It names the store, which is no business of a client's.
        raise HTTPException(
            503, "The store cannot give what this needs. The server's log says why.", {"Retry-After": "5"}
        ) from error
