"""A spec's HTTP tool: the model's arguments become one request."""

import asyncio
import hashlib
import json
import re
from typing import Any
from urllib.parse import quote

from aiohttp import ClientResponse
from yarl import URL

from greenroom.agents.spec.tools import PLACEHOLDER, HttpTool
from greenroom.models.model import ToolSpec
from greenroom.policy.actions import External
from greenroom.policy.end_users import CALLER_USER
from greenroom.tools.own.credentials import Credentials
from greenroom.tools.own.outbound import Outbound
from greenroom.tools.responses import decoded, read_at_most
from greenroom.tools.tool import CallContext, Tool, ToolError, ToolOutput

MAX_BODY_BYTES = 1 << 20
MAX_CHARACTERS = 28_000

_USER = f"{{{CALLER_USER}}}"
_CLIMBS = re.compile(r"(^|[/\\])\.\.([/\\;]|$)")


class HttpRequestTool(Tool[dict[str, Any]]):
    def __init__(
        self, entry: HttpTool, outbound: Outbound, credentials: Credentials, timeout_s: float
    ) -> None:
        self.lane = f"http:{URL(entry.url).origin()}"
        self._entry = entry
        self._outbound = outbound
        self._credentials = credentials
        self._timeout_s = timeout_s
        self.needs_user = entry.needs_user
        self._in_url = [name for name in PLACEHOLDER.findall(entry.url) if name != CALLER_USER]
        self._holding_user = _user_parameters(entry.url)
        schema = {"properties": {}, **entry.parameters}
        schema = _without_user(schema, entry.url) if self.needs_user else schema
        self._spec = ToolSpec(entry.name, entry.description, schema)

    @property
    def spec(self) -> ToolSpec:
        return self._spec

    @property
    def route(self) -> str:
        """Its method and its path. A hash stands for the query, which may hold a key."""
        url = URL(self._entry.url)
        query = hashlib.sha256(url.raw_query_string.encode()).hexdigest()[:8]
        return f"{self._entry.method} {url.path}" + (f"?{query}" if url.query else "")

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        from greenroom.tools.schema_check import check_arguments

        schema = self._spec.parameters
        missing = [name for name in schema.get("required", ()) if name not in arguments]
        missing += [name for name in self._in_url if arguments.get(name) in (None, "")]
        if missing:
            raise ToolError(f"missing arguments: {', '.join(dict.fromkeys(missing))}. Call again.")
        # Many services let a stray `user` or `id` in the query or the body outrank the address's.
        if schema.get("additionalProperties") is False or self.needs_user:
            arguments = {k: item for k, item in arguments.items() if k in schema["properties"]}
        if self._entry.method == "GET":  # A query has no null, so such an argument is not sent.
            required = schema.get("required", ())
            arguments = {k: v for k, v in arguments.items() if v is not None or k in required}
        check_arguments(schema, arguments)
        return arguments

    def action(self, args: dict[str, Any]) -> External:
        return External(read_only=self._entry.method == "GET", own=True)

    async def run(self, args: dict[str, Any], context: CallContext) -> ToolOutput:
        entry = self._entry
        url, headers = self._url(args, context.user or ""), entry.headers
        if self.needs_user:
            assert context.user  # The toolbox refuses a call that has none.
            name = quote(context.user, safe="@+:|")
            headers = {header: value.replace(_USER, name) for header, value in headers.items()}
        rest = {name: value for name, value in args.items() if name not in self._in_url}
        if entry.method == "GET":
            url = url.extend_query(_query(rest, fixed=url))
        body = None if entry.method == "GET" else rest
        try:
            async with (
                asyncio.timeout(self._timeout_s),
                self._outbound.request(
                    entry.method, url, headers, self._credentials, body
                ) as response,
            ):
                text = self._credentials.scrub(await _text(response))
        except TimeoutError:
            raise ToolError(
                f"{url.host} did not answer in {self._timeout_s:g} s. "
                "The request may have had its effect."
            ) from None
        if len(text) > MAX_CHARACTERS:
            text = f"{text[:MAX_CHARACTERS]}\n[The rest of the answer was cut. Ask for less.]"
        if response.status >= 300 or not text:
            text = f"HTTP {response.status}\n{text}".strip()
        return ToolOutput(text, is_error=response.status >= 300, detail={"status": response.status})

    def _url(self, args: dict[str, Any], user: str) -> URL:
        """Fills in the address. An argument stays inside its own part, whatever it holds."""
        values = {name: _as_text(args[name]) for name in self._in_url}
        if self.needs_user:
            values[CALLER_USER] = user
            # A proxy that decodes %2F would let such a value climb out of the user's own path.
            in_path = PLACEHOLDER.findall(self._entry.url.partition("?")[0])
            if any(_CLIMBS.search(values[name]) for name in in_path):
                raise ToolError("a value in the path cannot hold '..' as a segment.")
        filled = PLACEHOLDER.sub(lambda name: quote(values[name[1]], safe=""), self._entry.url)
        if values and {".", ".."} & set(filled.partition("?")[0].split("/")):
            raise ToolError("an argument in the path cannot be '.' or '..'.")
        url = URL(filled)
        if any(len(url.query.getall(name, ())) > 1 for name in self._holding_user):
            raise ToolError("an argument cannot name the parameter that holds the end user.")
        return url


def _user_parameters(url: str) -> set[str]:
    """Finds the parameters of an address's query that hold the end user."""
    return {name for name, value in URL(url).query.items() if _USER in value}


def _without_user(schema: dict[str, Any], url: str) -> dict[str, Any]:
    """Takes from a tool's arguments any that would stand beside the end user, or for it."""
    hidden = {name.casefold() for name in (CALLER_USER, *_user_parameters(url))}
    hidden -= {name.casefold() for name in PLACEHOLDER.findall(url) if name != CALLER_USER}
    properties = {k: v for k, v in schema["properties"].items() if k.casefold() not in hidden}
    required = [name for name in schema.get("required", ()) if name.casefold() not in hidden]
    return schema | {"properties": properties, "required": required}


def _query(arguments: dict[str, Any], fixed: URL) -> list[tuple[str, str]]:
    """Makes a query of the arguments, without those that the spec's address already sets."""
    return [
        (name, _as_text(item))
        for name, value in arguments.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None and name not in fixed.query
    ]


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


async def _text(response: ClientResponse) -> str:
    body = await read_at_most(response, MAX_BODY_BYTES)
    try:
        text = decoded(body, response)
    except LookupError:
        raise ToolError(
            f"the request was answered with HTTP {response.status}, in a character set that does "
            "not exist. The service must name a real one, such as utf-8."
        ) from None
    return f"[{response.content_type}, not text]" if "\0" in text else text
