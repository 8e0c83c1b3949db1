"""Reads a request's body, and notices a client that has gone."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from fastapi import HTTPException, Request
from pydantic import ValidationError
from starlette.requests import ClientDisconnect

from qtuning.serving.bodies import BODY_BYTES, BODY_ITEMS, Body

B = TypeVar("B", bound=Body)

TOO_LARGE = f"The body has more than {BODY_BYTES} bytes or {BODY_ITEMS} items."
_EITHER = {"revision": "Give a revision number or a tag", "id": "Give an integer, or a string of up to 200 characters"}
"""For the fields that take one of two types. Pydantic's first message names only one."""


async def read_body(request: Request, model: type[B]) -> B:
    """Counts bytes as they come, since a chunked body states no length. A refusal never repeats the texts."""
    too_large = HTTPException(413, f"{TOO_LARGE} Send it in parts.")
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > BODY_BYTES:
                raise too_large
        return model.model_validate_json(body)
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


async def while_wanted(request: Request, work: Coroutine[Any, Any, dict[str, Any]]) -> dict[str, Any]:
    """Cancels the work if the client leaves. Once the body has been read, that is the only message left to come."""
    answer, gone = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([answer, gone], return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            raise HTTPException(499, "The client left before its answer was ready.")
        return answer.result()
    finally:
        answer.cancel()
        gone.cancel()


def is_cross_site(request: Request) -> bool:
    """Whether a browser sent it for a page that this server did not serve."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")
