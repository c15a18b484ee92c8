"""Reads what providers say when a call fails: the cause, the wait and what to do about it."""

import json
import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any, Literal, NamedTuple

from greenroom.models.model import Failure

Subject = Literal["tools", "images"]


class _Cause(NamedTuple):
    kind: Failure
    advice: str | None = ""  # None: how to sign in, which only the endpoint knows
    words: str = ""  # a pattern for the provider's message and codes, in lower case
    statuses: tuple[int, ...] = ()  # either these or the words are enough


_LATER = "Check that the provider is up, and try again later."
_OVERFLOW_WORDS = (
    r"context[ _-]?(length|window|size|limit)|prompt is too long|input is too long"
    r"|input token count.*exceeds|number of tokens allowed|maximum prompt length"
    r"|reduce the length of the messages"
)
_SHORTEN = "Shorten the prompt, or use a model with a larger window."
# The first that matches is the cause.
_CAUSES = (
    _Cause("refused", words=r"invalid schema for|input_schema|function_declarations"),
    _Cause(
        "quota",
        "Add credit or raise the limit at the provider, or use another connection.",
        r"insufficient_quota|billing_hard_limit|spend_limit|usage_limit_|credit_balance_exhausted"
        r"|credit balance is too low|reached your specified.*usage limits|current_quota_error"
        r"|perdayper|too many tokens per day",
        (402,),
    ),
    _Cause(  # No wait makes such a request fit, but compaction may.
        "context_overflow",
        "It is larger than the account's limit of tokens a minute: shorten it, or raise the limit.",
        r"request too large.*tokens per min",
    ),
    _Cause("rate_limit", _LATER, r"throttlingexception|servicequotaexceeded", (429,)),
    _Cause("context_overflow", _SHORTEN, f"{_OVERFLOW_WORDS}|request_too_large", (413,)),
    _Cause(
        "refused",
        'Set "wire": "responses" on the connection.',
        r"use /v1/responses|only supported in v1/responses|chatcompletion operation does not work",
    ),
    _Cause(
        "refused",
        "Choose a model that takes tools, or give the agent none.",
        r"does not support tools|support tool use|tool calling.? is not supported",
    ),
    _Cause(
        "refused",
        "The provider's content filter stopped it: reword it, or start a new conversation.",
        r"content_filter|responsibleaipolicyviolation",
    ),
    _Cause("refused", "Name a deployment of this resource as the model.", r"deploymentnotfound"),
    _Cause(
        "refused",
        "Name the model by its inference profile, which has a prefix such as us. or global.",
        r"on-demand throughput",
    ),
    _Cause(
        "refused",
        "Check that these credentials may use this model, in this project and region.",
        r"accessdeniedexception|permission_denied|permissiondenied",
    ),
    _Cause("refused", None, r"api_key_invalid", (401, 403)),
    _Cause(
        "refused", "Check the model's name, and the connection's base URL and wire.", "", (404,)
    ),
    _Cause("refused", "Check the connection's base URL.", "", (*range(200, 400), 405, 421)),
    # 424 is Bedrock's, for a model that broke, and 498 is Groq's, for a lack of capacity.
    _Cause("unavailable", _LATER, "", (0, 408, 409, 424, 498, 500, *range(502, 600))),
)
# Some servers refuse with other statuses than 400: llama.cpp and Ollama 500, and OpenRouter 404.
_REFUSAL_WORDS = (
    r"not support|unsupported|that support|must alternate|schema conversion|unknown format"
    r"|missing data required|failed to (load|decode) image|too many images"
)
_VAGUE = r"contains an invalid argument|provider returned error$"
_SUBJECT_WORDS: dict[Subject, str] = {
    "images": r"image|\bvision|multi-?modal|media.?type|mime.?type|content must be a string",
    "tools": r"tool|function|schema|grammar",
}
_BAD_CALL = r"tool_use_failed|error parsing tool call|malformed_function_call"
# An error inside a stream has no status of its own, only a name.
_STATUS_OF_NAME = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "invalid_argument": 400,
    "validationexception": 400,
    "content_filter": 400,
    "bio_policy": 400,
    "misalignment_policy_violation": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "too_many_requests": 429,
    "resource_exhausted": 429,
}
_CODE_KEYS = ("code", "type", "param", "status", "status_code", "error_code", "reason", "quotaId")
_NESTED_KEYS = ("details", "violations", "innererror", "inner_error")
_WAIT = re.compile(r"(?:retry|try again) (?:in|after) ((?:\d+(?:\.\d+)? ?(?:ms|h|m|s)[a-z]*)+)")
_SECONDS = {"ms": 0.001, "mil": 0.001, "s": 1, "m": 60, "h": 3600}
_MOST_EVIDENCE = 8000  # characters
_MOST_MESSAGE = 2**17


class AttemptFailed(Exception):
    """One attempt's failure. Its text may hold a key: pass it through `Endpoint.redact`."""

    def __init__(
        self, message: str, status: int = 0, codes: str = "", retry_after_s: float | None = None
    ) -> None:
        super().__init__(message[:_MOST_MESSAGE])
        self.status = status  # 0 when the provider gave none
        # An address is the caller's own text, quoted back, and says nothing of the cause.
        said = re.sub(r"https?://\S+", "", message[:_MOST_EVIDENCE])
        self.evidence = f"{codes[:_MOST_EVIDENCE]} {said}".lower()
        cause = next((cause for cause in _CAUSES if self._shows(cause)), _Cause("refused"))
        self.kind: Failure = cause.kind
        self.advice = cause.advice
        self.worth_retrying = cause.kind in ("rate_limit", "unavailable")
        if retry_after_s is None and self.worth_retrying:
            retry_after_s = _wait_in(self.evidence)
        self.retry_after_s = retry_after_s

    def _shows(self, cause: _Cause) -> bool:
        return self.status in cause.statuses or (bool(cause.words) and self._says(cause.words))

    def _says(self, words: str) -> bool:
        return re.search(words, self.evidence) is not None

    @property
    def may_name_a_parameter(self) -> bool:
        if self.kind in ("context_overflow", "rate_limit", "quota"):
            return False
        return self.status in (400, 422) or self._says(_REFUSAL_WORDS)

    @property
    def subjects(self) -> tuple[Subject, ...]:
        """Says which kinds of content the provider may be refusing."""
        if self.status == 413 and not self._says(f"{_OVERFLOW_WORDS}|tokens"):
            return ("images",)  # too many bytes
        if not self.may_name_a_parameter:
            return ()
        return tuple(s for s, words in _SUBJECT_WORDS.items() if self._says(f"{words}|{_VAGUE}"))

    @property
    def is_bad_call(self) -> bool:
        """Says whether the server made an error of a tool call that the model wrote badly."""
        return self._says(_BAD_CALL)


class AnswerDiscarded(AttemptFailed):
    """The provider works, but its answer cannot be used."""

    def __init__(self, message: str, *, worth_retrying: bool) -> None:
        super().__init__(message)
        self.kind, self.advice, self.worth_retrying = "refused", "", worth_retrying


def too_large(limit: str) -> AnswerDiscarded:
    return AnswerDiscarded(f"the answer passed the limit of {limit}", worth_retrying=False)


def http_failure(status: int, headers: Mapping[str, str], body: bytes) -> AttemptFailed:
    text = body.decode(errors="replace")
    try:
        message, codes = _describe(json.loads(text))
    except (ValueError, RecursionError):
        message, codes = re.sub(r"<[^<>]*>", " ", text), []
    codes.append(headers.get("x-amzn-errortype", ""))
    said = f"HTTP {status}: {message}" if message.strip() else f"HTTP {status}"
    return AttemptFailed(said, status, " ".join(codes), _retry_after(headers))


def event_failure(event: Any) -> AttemptFailed:
    message, codes = _describe(event)
    return AttemptFailed(message, next(filter(None, map(_status_of, codes)), 0), " ".join(codes))


def _status_of(code: str) -> int | None:
    if re.fullmatch(r"[45]\d\d", code):
        return int(code)
    return 400 if "image" in code else _STATUS_OF_NAME.get(code.lower())


def _describe(body: Any) -> tuple[str, list[str]]:
    """Finds the message and the codes of an error, in any of the shapes that providers use."""
    if isinstance(body, list) and body:
        body = body[0]
    if not isinstance(body, dict):
        return str(body), []
    if body.get("error"):
        return _describe(body["error"])
    said = body.get("message") or body.get("Message") or body.get("detail") or body
    message, codes = said if isinstance(said, str) else json.dumps(said), _codes(body)
    metadata = body.get("metadata")
    if isinstance(metadata, dict) and (raw := metadata.get("raw")):  # a router's upstream said it
        try:
            cause, inner = _describe(json.loads(raw) if isinstance(raw, str) else raw)
        except ValueError:
            cause, inner = raw, []
        return f"{metadata.get('provider_name') or message}: {cause}", codes + inner
    return message, codes


def _codes(body: Any) -> list[str]:
    if isinstance(body, list):
        return [code for each in body for code in _codes(each)]
    if not isinstance(body, dict):
        return []
    codes = [str(body[key]) for key in _CODE_KEYS if body.get(key)]
    if delay := body.get("retryDelay"):  # Google's RetryInfo
        codes.append(f"retry in {delay}")
    return codes + _codes([body.get(key) for key in _NESTED_KEYS])


def _wait_in(text: str) -> float | None:
    """Reads a wait such as `250ms`, `7m12.5s` or `6 seconds` from an error's words."""
    if not (found := _WAIT.search(text)):
        return None
    amounts = re.findall(r"([\d.]+) ?(ms|mil|h|m|s)", found[1])
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in amounts)
    return seconds if math.isfinite(seconds) else None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    given = headers.get("retry-after", "")
    try:
        if "retry-after-ms" in headers:
            seconds = float(headers["retry-after-ms"]) / 1000
        elif "GMT" in given:
            seconds = parsedate_to_datetime(given).timestamp() - time.time()
        else:
            seconds = float(given)
    except ValueError:
        return None
    return max(seconds, 0) if math.isfinite(seconds) else None
