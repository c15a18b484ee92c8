"""A form's fields, and the three answers that static/forms.js knows."""

from collections.abc import Iterable
from typing import Annotated, Any, TypeVar
from urllib.parse import parse_qsl

from fastapi import Depends, Request, Response
from fastapi.responses import JSONResponse

from greenroom.agents.problems import SpecError
from greenroom.agents.spec.fields import Section
from greenroom.agents.spec.validate import validate
from greenroom.platform.agents.editing import read_document
from greenroom.server.console.rendering import fragment

S = TypeVar("S", bound=Section)


class Fields(dict[str, Any]):
    """Holds a form's fields. One that was left empty is absent."""

    def read(
        self, shape: type[S], *, lists: Iterable[str] = (), documents: Iterable[str] = ()
    ) -> S:
        """Checks the form. `lists` are words between commas or spaces, and `documents` YAML."""
        split = {name: self[name].replace(",", " ").split() for name in lists if name in self}
        parsed = {name: self.document(name) for name in documents if name in self}
        return validate(shape, self | split | parsed)

    def document(self, name: str) -> Any:
        document = read_document(self.get(name, ""))
        if document.problems:
            raise SpecError(document.problems)
        return document.value


async def _fields(request: Request) -> Fields:
    return Fields(parse_qsl((await request.body()).decode(errors="replace")))


Form = Annotated[Fields, Depends(_fields)]


def done(go: str, notice: str = "", warnings: Iterable[str] = ()) -> Response:
    """Sends the browser to another page, which shows the notice."""
    return JSONResponse({"go": go, "notice": notice, "warnings": list(warnings)})


def accepted() -> Response:
    """Keeps the browser on its page, which empties the form and brings itself up to date."""
    return JSONResponse({"accepted": True})


def shown(request: Request, template: str, /, **context: Any) -> Response:
    """Keeps the browser on its page, which shows this with the form."""
    return JSONResponse({"html": fragment(request, template, **context)})
