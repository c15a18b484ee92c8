"""A refusal, in the shape of OpenAI's errors."""

from typing import Any

from greenroom.platform.errors import OverBudget, Refusal, TooLong
from greenroom.platform.runs.feedback import NoRun
from greenroom.platform.runs.responses import NoPrevious, NoResponse

# By status: OpenAI's `type` and `code`.
_ERRORS = {
    401: ("authentication_error", "invalid_api_key"),
    403: ("permission_error", None),
    404: ("invalid_request_error", "model_not_found"),
    429: ("rate_limit_error", "rate_limit_exceeded"),
    500: ("server_error", None),
    502: ("server_error", "agent_failed"),
    503: ("server_error", "unavailable"),
}


def error_of(refusal: Refusal) -> dict[str, Any]:
    kind, code = _ERRORS.get(refusal.status, ("invalid_request_error", None))
    if isinstance(refusal, TooLong):
        code = "context_length_exceeded"  # on which coding clients compact
    elif isinstance(refusal, OverBudget):
        code = "insufficient_quota"  # on which they stop trying
    elif isinstance(refusal, NoPrevious):
        code = "previous_response_not_found"  # on which they send the whole conversation
    elif isinstance(refusal, NoResponse):
        code = "response_not_found"
    elif isinstance(refusal, NoRun):
        code = "run_not_found"
    param = refusal.errors[0].path if refusal.errors else None
    return {"message": str(refusal), "type": kind, "param": param or None, "code": code}


def error_body(refusal: Refusal) -> object:
    return {"error": error_of(refusal)}
