"""Long lists, a page at a time, with no count of the whole."""

from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar

from fastapi import Depends, Query, Request

T = TypeVar("T")
SIZE = 50


@dataclass(frozen=True)
class Rows(Generic[T]):
    shown: list[T]
    previous: str | None
    next: str | None


class Pager:
    def __init__(self, request: Request, page: Annotated[int, Query(ge=1, le=10**6)] = 1) -> None:
        self._url, self._page = request.url, page
        # One row more than is shown tells whether there is a next page.
        self.window: dict[str, Any] = {"limit": SIZE + 1, "offset": (page - 1) * SIZE}

    def of(self, found: list[T]) -> Rows[T]:
        previous = self._link(self._page - 1) if self._page > 1 else None
        return Rows(found[:SIZE], previous, self._link(self._page + 1) if found[SIZE:] else None)

    def _link(self, page: int) -> str:
        return f"?{self._url.include_query_params(page=page).query}"


Paged = Annotated[Pager, Depends()]
