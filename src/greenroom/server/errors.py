"""Every error as `{detail, errors?}`. None repeats a value from the request."""

import logging
import math
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from greenroom.agents.problems import Problem, SpecError
from greenroom.platform.core.confirming import Unconfirmed
from greenroom.platform.errors import Crashed, DatabaseDown, Invalid, Refusal, Unavailable
from greenroom.platform.releases.second_person import PromotionWaiting
from greenroom.platform.storage.database import OUTAGE

_CRASHED = "Greenroom failed. The server's log has the cause."
_MOST_PROBLEMS = 200

log = logging.getLogger(__name__)


def body_of(refusal: Refusal) -> dict[str, object]:
    if isinstance(refusal, Unconfirmed):
        return {"detail": str(refusal), "warnings": refusal.warnings, "confirm": refusal.digest}
    if isinstance(refusal, PromotionWaiting):
        waiting = [each.model_dump(mode="json") for each in refusal.waiting]
        return {"detail": str(refusal), "waiting": waiting}
    errors = [{"path": fault.path, "message": fault.message} for fault in refusal.errors]
    return {"detail": str(refusal), **({"errors": errors} if errors else {})}


def headers_of(refusal: Refusal) -> dict[str, str]:
    headers = {"WWW-Authenticate": "Bearer"} if refusal.status == 401 else {}
    if refusal.retry_after_s is not None:
        headers["Retry-After"] = str(math.ceil(refusal.retry_after_s))
    if not refusal.repeatable:
        headers["x-should-retry"] = "false"  # which OpenAI's and Anthropic's clients obey
    return headers


def stopped() -> Refusal:
    return Unavailable("The server stopped before it had finished. Send the request again.")


def as_refusal(error: Exception) -> Refusal:
    """Returns what the caller is told. The cause of a fault of ours goes to the log instead."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, SpecError):
        return Invalid.of(*error.errors)
    if isinstance(error, RequestValidationError):
        # The first part of a location is `body`, `query` or `path`.
        found = error.errors()[:_MOST_PROBLEMS]
        return Invalid.of(*(Problem.at(e["loc"][1:] or e["loc"], _said(e)) for e in found))
    if isinstance(error, OUTAGE):
        log.error("The database failed: %s", error)
        return DatabaseDown("The database does not answer. Try again.")
    log.error("A request failed.", exc_info=error)
    return Crashed(_CRASHED)


def _said(fault: Mapping[str, Any]) -> str:
    return str(fault["ctx"]["error"]) if fault["type"] == "value_error" else f"{fault['msg']}."


def handle_errors(app: FastAPI) -> None:
    @app.exception_handler(Refusal)
    async def refused(request: Request, refusal: Refusal) -> Response:
        return JSONResponse(body_of(refusal), refusal.status, headers_of(refusal))

    @app.exception_handler(HTTPException)
    async def http_error(request: Request, error: HTTPException) -> Response:
        return JSONResponse({"detail": error.detail}, error.status_code, error.headers)

    async def translated(request: Request, error: Exception) -> Response:
        return await refused(request, as_refusal(error))

    for kind in (SpecError, RequestValidationError, *OUTAGE):
        app.add_exception_handler(kind, translated)

    @app.exception_handler(ClientDisconnect)
    async def client_left(request: Request, error: Exception) -> Response:
        return Response(status_code=400)

    @app.exception_handler(Exception)
    async def crashed(request: Request, error: Exception) -> Response:
        return await refused(request, Crashed(_CRASHED))  # uvicorn logs it
