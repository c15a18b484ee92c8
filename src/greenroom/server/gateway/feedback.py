"""`feedback`: a caller's score for an answer, whichever protocol that came by."""

from greenroom.platform.runs.feedback import NewFeedback, give_feedback
from greenroom.server.gateway.exchange import Exchange, Route
from greenroom.server.gateway.reading import read_body


async def handle(exchange: Exchange) -> None:
    new = await read_body(NewFeedback, exchange.request)
    stored = await give_feedback(exchange.actor, exchange.slug, exchange.env, new)
    if new.comment.strip() and stored.comment is None:
        exchange.response.ignore(["comment"])
    await exchange.response.json(stored.model_dump(mode="json"))


ROUTES = {"feedback": Route(("POST",), handle)}
