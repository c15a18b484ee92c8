"""Suggests a model and aliases from what each provider says that it serves."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from greenroom.errors import GreenroomError
from greenroom.models.client import ModelClient
from greenroom.models.connection import Connection
from greenroom.models.names import is_for_chat

# A list of models gives only names, so these are hints from words in them, and never a table.
_SMALL = re.compile(r"\b(haiku|mini|nano|flash|lite|small)\b")
_SPECIAL = re.compile(r"\b(preview|exp|pro|search|research|nano)\b")
_VERSION = re.compile(r"(?<![\d.])(\d)(?:[.-](\d\d?))?(?![\db])")
_LISTING_LIMIT_S = 20


@dataclass(frozen=True)
class Offers:
    models: list[str] = field(default_factory=list)  # ids, the suggested one first
    failures: list[str] = field(default_factory=list)  # of connections that gave no list


async def list_offers(connections: Mapping[str, Connection]) -> Offers:
    async def ask(client: ModelClient, connection: Connection) -> list[str] | str:
        try:
            async with asyncio.timeout(_LISTING_LIMIT_S):
                names = await client.list_models(connection)
        except GreenroomError as error:
            return str(error)
        except TimeoutError:
            return f"{connection.name} did not list its models in {_LISTING_LIMIT_S} seconds"
        ranked = dict.fromkeys(filter(None, [connection.model, *rank_models(names)]))
        ids = [f"{connection.name}/{name}" for name in ranked]
        return ids or f"{connection.name} lists no chat model"

    async with ModelClient() as client:
        answers = await asyncio.gather(*(ask(client, c) for c in connections.values()))
    return Offers(
        [id for answer in answers if isinstance(answer, list) for id in answer],
        [answer for answer in answers if isinstance(answer, str)],
    )


def rank_models(names: Sequence[str]) -> list[str]:
    """Chat models, with the newest general-purpose one first."""

    def merit(name: str) -> tuple[bool, bool, bool, int, int, int]:
        plain = name.lower()
        major, minor = found.groups("0") if (found := _VERSION.search(plain)) else ("0", "0")
        general, full_size = not _SPECIAL.search(plain), not _SMALL.search(plain)
        return general, full_size, "sonnet" in plain, int(major), int(minor), -len(name)

    return sorted(filter(is_for_chat, names), key=merit, reverse=True)


def suggest_aliases(model: str, offered: Sequence[str]) -> dict[str, str]:
    """Maps the three names that published definitions use to models of the same connection."""
    connection = model.partition("/")[0]
    siblings = [id for id in offered if id.startswith(f"{connection}/")]

    def first(pattern: str | re.Pattern[str]) -> str | None:
        return next(
            (id for id in siblings if re.search(pattern, id.partition("/")[2].lower())), None
        )

    return {
        "opus": first("opus") or model,
        "sonnet": first("sonnet") or model,
        "haiku": first("haiku") or first(_SMALL) or model,
    }
