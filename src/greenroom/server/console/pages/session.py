"""What an open page asks now and then, to learn whether its sign-in still holds."""

from fastapi import Request, Response

from greenroom.server.console.rendering import page
from greenroom.server.console.routing import console_router

router = console_router("any")


@router.get("/session/news")
async def show_news(request: Request) -> Response:
    return page(request, "base.html")
