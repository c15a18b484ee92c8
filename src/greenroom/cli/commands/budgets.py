from collections.abc import Callable
from typing import Any

import click

from greenroom.amounts import exact_money, money
from greenroom.cli.answers import Answer, table, when, with_server
from greenroom.cli.client import Client
from greenroom.text import counted


@click.group()
def command() -> None:
    """Limit how much agents may spend, and how often they may be called."""


def _with_scope(function: Callable[..., None]) -> Callable[..., None]:
    agent = click.option("--agent", metavar="SLUG", help="For this agent, not the whole company.")
    key = click.option("--key", metavar="ID|NAME", help="For this key, not the whole company.")
    team = click.option("--team", metavar="NAME", help="For this team's agents together.")
    return team(agent(key(function)))


@command.command()
@with_server
async def ls(client: Client) -> Answer:
    """List budgets and rate limits, and how much of each is used."""
    budgets, rates = await client.get_all("budgets"), await client.get_all("rate-limits")
    rows = [
        *(_row(b, exact_money(b["amount_usd"]), _spent(b), _state(b)) for b in budgets),
        *map(_rate_row, rates),
    ]
    headings = ("ID", "FOR", "LIMIT", "USED", "STATE", "RENEWS")
    text = table(headings, rows, "There are no budgets or rate limits.")
    return Answer({"budgets": budgets, "rate_limits": rates}, text)


def _amount(text: str) -> float:
    try:
        if 0 <= (amount := float(text.removeprefix("$"))) < float("inf"):
            return amount
    except ValueError:
        pass
    raise ValueError("give US dollars as a number from 0, such as 50 or 2.50.")


@command.command("set")
@click.argument("usd", type=_amount)
@_with_scope
@click.option(
    "--per",
    type=click.Choice(["day", "month"]),
    default="month",
    show_default=True,
    help="The period that the limit is for.",
)
@click.option(
    "--warn-only", is_flag=True, help="Only warn when the budget is spent, and let calls go on."
)
@click.option("--refuse-unpriced", is_flag=True, help="Refuse models that have no known price.")
@with_server
async def set_budget(
    client: Client,
    usd: float,
    per: str,
    warn_only: bool,
    refuse_unpriced: bool,
    **whose: str | None,
) -> Answer:
    """Set a budget in US dollars.

    It replaces any budget for the same team, agent or key and the same period.
    """
    new = {"amount_usd": usd, "hard_stop": not warn_only, "refuse_unpriced": refuse_unpriced}
    saved = await client.request("POST", "budgets", body=new | _scope(whose, per))
    then = "it warns" if warn_only else "calls are refused"
    return Answer(
        saved,
        f"{saved['id']}: {_whose(saved)} may spend {exact_money(usd)} per {per}, and then {then}. "
        f"Spent so far: {_spent(saved)}.",
    )


@command.command()
@click.argument("requests", type=click.IntRange(min=1))
@_with_scope
@click.option(
    "--per",
    type=click.Choice(["second", "minute", "hour", "day"]),
    default="minute",
    show_default=True,
    help="The period that the limit is for.",
)
@click.option("--each-user", is_flag=True, help="Apply the limit to each end user separately.")
@with_server
async def rate(
    client: Client, requests: int, per: str, each_user: bool, **whose: str | None
) -> Answer:
    """Set a limit on the number of requests.

    It replaces any rate limit for the same team, agent or key and the same period.
    """
    new = {"requests": requests} | _scope(whose, per)
    if each_user:  # Only then, so that an older server still takes the rest.
        new["per_user"] = True
    saved = await client.request("POST", "rate-limits", body=new)
    return Answer(saved, f"{saved['id']}: {_whose(saved)} is held to {_requests(saved)} per {per}.")


@command.command()
@click.argument("id")
@with_server
async def rm(client: Client, id: str) -> Answer:
    """Remove a budget or a rate limit."""
    kind = "rate-limits" if id.startswith("rate_") else "budgets"
    return Answer(await client.request("DELETE", kind, id), f"Removed {id}.")


def _scope(whose: dict[str, str | None], window: str) -> dict[str, Any]:
    # An empty one, as from an unset variable, must not become a limit on the whole company.
    given = sorted((kind, name) for kind, name in whose.items() if name is not None)
    if len(given) > 1:
        flags = f"--{given[0][0]} or --{given[1][0]}"
        raise click.UsageError(f"Give {flags}, not both. Each has limits of its own.")
    kind, name = given[0] if given else ("company", "")
    return {"scope_type": kind, "scope": name, "window": window}


def _row(limit: dict[str, Any], size: str, used: str, state: str) -> tuple[str, ...]:
    size = f"{size} per {limit['window']}"
    return limit["id"], _whose(limit), size, used, state, when(limit["renews_at"])


def _rate_row(rate: dict[str, Any]) -> tuple[str, ...]:
    if rate.get("per_user"):
        return _row(rate, _requests(rate), f"by {counted(rate['used'], 'user')}", "ok")
    state = "ok" if rate["used"] < rate["requests"] else "stopped"
    return _row(rate, _requests(rate), str(rate["used"]), state)


def _whose(limit: dict[str, Any]) -> str:
    each = "each user of " if limit.get("per_user") else ""
    return f"{each}the {limit['scope_type']} {limit['key_name'] or limit['scope']}".rstrip()


def _requests(limit: dict[str, Any]) -> str:
    return counted(limit["requests"], "request")


def _spent(budget: dict[str, Any]) -> str:
    spent, unpriced = budget["spent_usd"], budget["unpriced_calls"]
    parts = [money(spent)] if spent or not unpriced else []
    return " and ".join([*parts, counted(unpriced, "unpriced call")] if unpriced else parts)


def _state(budget: dict[str, Any]) -> str:
    return str(budget["state"]) + ("" if budget["hard_stop"] else " (only warns)")
