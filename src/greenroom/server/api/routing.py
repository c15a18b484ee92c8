"""What the API's routes share: the key comes first, then the scope, and only then the body."""

import inspect
from collections.abc import Callable, Coroutine
from typing import Annotated, Any, get_args, get_origin

from fastapi import APIRouter, Body, Depends, Query, Request, Response, params
from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer

from greenroom.agents.problems import Problem, did_you_mean
from greenroom.agents.spec.fields import Section
from greenroom.agents.spec.validate import validate
from greenroom.json_values import read_json
from greenroom.platform.core.callers import Need
from greenroom.platform.core.operations import Actor, Operation, Tx
from greenroom.platform.core.shapes import Page
from greenroom.platform.errors import Invalid
from greenroom.platform.runs.jobs import LogPage
from greenroom.server.auth import actor_of
from greenroom.threads import in_thread

CONFIRM = "x-confirm"
_MOST_FIELDS = 1000


class KeyedRouter(APIRouter):
    """Holds routes of which none answers without a key."""

    def __init__(self, tag: str) -> None:
        documented = Depends(HTTPBearer(auto_error=False))
        super().__init__(route_class=_KeyedRoute, tags=[tag], dependencies=[documented])

    def expose(self, route: str, operation: Operation[..., Any], name: str | None = None) -> None:
        """Adds a route that takes an operation's own arguments, and answers with its result.

        A `Page` is read from the query. `name` is for OpenAPI, where it is not the operation's.
        """

        async def endpoint(who: Actor, **arguments: Any) -> Any:
            return await operation(who, **arguments)

        signature = inspect.signature(operation.body)
        parameters = [_in_request(each) for each in signature.parameters.values()]
        endpoint.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        method, path = route.split()
        name = name or operation.body.__name__
        self.add_api_route(path, endpoint, methods=[method], name=name, **calls(operation))


def _in_request(parameter: inspect.Parameter) -> inspect.Parameter:
    """Tells FastAPI where an operation's argument is, in the two cases that it cannot guess."""
    shape = parameter.annotation
    if shape is Tx:
        return parameter.replace(name="who", annotation=Who)
    if isinstance(shape, type) and issubclass(shape, Page | LogPage):
        return parameter.replace(annotation=Annotated[shape, Query()])
    return parameter


def needs(scope: Need, description: str | None = None) -> dict[str, Any]:
    """Returns the options that document a route's scope, and let it refuse before the body."""
    return {"openapi_extra": {"x-scope": scope}, "description": description}


def calls(operation: Operation[..., Any]) -> dict[str, Any]:
    return needs(operation.scope, operation.body.__doc__)


async def _actor(request: Request) -> Actor:
    actor: Actor = request.state.actor
    return actor


Who = Annotated[Actor, Depends(_actor)]
Document = Annotated[dict[str, Any], Body()]  # which the platform checks itself


class _ParsedRequest(Request):
    async def body(self) -> bytes:
        """Returns the body, or `{}` for a bare POST. A bare PUT must not empty a spec."""
        return await super().body() or (b"{}" if self.method == "POST" else b"")

    async def json(self) -> Any:
        return self.state.document


class _KeyedRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        known = {
            each.alias: _is_list(each.field_info.annotation)
            for each in get_flat_params(self.dependant)
            if not isinstance(each.field_info, params.Path | params.Header)
        }

        async def keyed(request: Request) -> Response:
            scope = (self.openapi_extra or {}).get("x-scope", "invoke")
            actor, digest = (await actor_of(request)).needing(scope), request.headers.get(CONFIRM)
            request.state.actor = actor if digest is None else actor.confirming(digest)
            _check_query(request, known)
            # Any body is JSON, so that `curl -d` works. A key in a header rules out forged forms.
            headers = [(k, v) for k, v in request.scope["headers"] if k != b"content-type"]
            request.scope["headers"] = [*headers, (b"content-type", b"application/json")]
            request = _ParsedRequest(request.scope, request.receive)
            if self.body_field and (body := await request.body()):
                shape = self.body_field.field_info.annotation
                request.state.document = await in_thread(_parse, body, shape)
            return await handle(request)

        return keyed


def _is_list(annotation: Any) -> bool:
    return get_origin(annotation) is list or any(map(_is_list, get_args(annotation)))


def _check_query(request: Request, known: dict[str, bool]) -> None:
    """Refuses what would be ignored, such as `?dryrun=true`. `known` says which may repeat."""
    for name in sorted(request.query_params):
        if name not in known:
            takes = f" It takes {', '.join(known) or 'none'}."
            usual = takes if request.method == "GET" else " Does it belong in the body?"
            hint = did_you_mean(name[:100], known) or usual
            raise Invalid.of(Problem(name[:100], f"is not a query parameter of this route.{hint}"))
        if not known[name] and len(set(request.query_params.getlist(name))) > 1:
            raise Invalid.of(Problem(name, "takes one value, and was given several."))


def _parse(body: bytes, shape: Any) -> Any:
    try:
        document = read_json(body)
    except ValueError as error:
        raise Invalid(f"The body is not JSON: {error}.") from None
    if isinstance(document, dict) and len(document) > _MOST_FIELDS:  # Each would be an error.
        raise Invalid(f"The body has more than {_MOST_FIELDS:,} fields, which no route takes.")
    is_section = isinstance(shape, type) and issubclass(shape, Section)
    return validate(shape, document) if is_section else document
