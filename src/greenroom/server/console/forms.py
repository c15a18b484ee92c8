"""A form's fields, and the three answers that static/forms.js knows."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request, Response
from fastapi.responses import JSONResponse

from greenroom.agents.problems import Problem, SpecError
from greenroom.agents.spec.fields import Section
from greenroom.agents.spec.validate import validate
from greenroom.agents.yaml_text import Document
from greenroom.form_text import read_form
from greenroom.platform.agents.editing import read_document
from greenroom.platform.core.operations import Actor
from greenroom.platform.errors import Stale, TooLarge
from greenroom.platform.identity.staleness import require_unchanged
from greenroom.server.bodies import parsed
from greenroom.server.console.rendering import Rendered, fragment

MAX_FIELDS = 10_000

S = TypeVar("S", bound=Section)


class Fields(dict[str, Any]):
    """Holds a form's fields. One that was left empty is absent."""

    def __init__(self, sent: Mapping[str, str]) -> None:
        super().__init__((name, value) for name, value in sent.items() if value)
        self._emptied = sent.keys() - self.keys()
        self._seen: str = self.pop("seen", "")  # the newest change when its page was read

    @property
    def seen(self) -> int:
        if not (self._seen.isdecimal() and len(self._seen) < 19):
            raise Stale("This page is out of date. Reload it, and try again.")
        return int(self._seen)

    def showing(self, who: Actor, kind: str, name: str) -> Actor:
        """Returns an actor whose change is refused if this thing is not as the page showed it."""
        return who.provided(require_unchanged, self.seen, kind, name)

    def over(self, stored: Mapping[str, Any]) -> None:
        """Takes from what is stored each field that the form does not show."""
        for name, value in stored.items():
            if name not in self._emptied or value == "":
                self.setdefault(name, value)

    def read(
        self, shape: type[S], *, lists: Iterable[str] = (), documents: Iterable[str] = ()
    ) -> S:
        """Checks the form. `lists` are words between commas or spaces, and `documents` YAML."""
        split = {name: self[name].replace(",", " ").split() for name in lists if name in self}
        loaded = {name: self.document(name) for name in documents if name in self}
        return validate(shape, self | split | loaded)

    def lines(self, name: str) -> list[str]:
        """Reads a field with one name on each line, as a name may hold spaces and commas."""
        return list(filter(None, map(str.strip, self.get(name, "").split("\n"))))

    def document(self, name: str) -> Any:
        """Reads a field as YAML. Text that a `#` would cut is refused, as no review follows."""
        try:
            document = read_document(self.get(name, ""))
        except SpecError as error:
            document = Document(problems=error.errors)
        if faults := document.problems + document.warnings:
            raise SpecError(replace(p, path=f"{name}.{p.path}".rstrip(".")) for p in faults)
        return document.value

    def headers(self, name: str) -> dict[str, str]:
        """Reads a field with `Name: value` on each line, and keeps each value as typed."""
        headers: dict[str, str] = {}
        for number, line in enumerate(self.get(name, "").split("\n"), 1):
            header, colon, value = map(str.strip, line.partition(":"))
            if line.strip() and not (header and colon):
                raise SpecError([Problem(name, "needs a name, a colon and a value.", number)])
            if header in headers:
                raise SpecError([Problem(name, f"has {header[:80]} twice. Keep one.", number)])
            if header:
                headers[header] = value
        return headers


async def _fields(request: Request) -> Fields:
    return await parsed(_read_fields, await request.body())


def _read_fields(body: bytes) -> Fields:
    if body.count(b"&") >= MAX_FIELDS:
        raise TooLarge(f"A form has at most {MAX_FIELDS:,} fields.")
    return Fields(read_form(body))


Form = Annotated[Fields, Depends(_fields)]


def done(go: str, notice: str = "", warnings: Iterable[str] = ()) -> Response:
    """Sends the browser to another page, which shows the notice."""
    return JSONResponse({"go": go, "notice": notice, "warnings": list(warnings)})


def accepted() -> Response:
    """Keeps the browser on its page, which empties the form and brings itself up to date."""
    return JSONResponse({"accepted": True})


def shown(request: Request, template: str, /, **context: Any) -> Response:
    """Keeps the browser on its page, which shows this with the form."""
    return Rendered(
        lambda: json.dumps({"html": fragment(request, template, **context)}), "application/json"
    )
