"""The flags that limit a secret or a connection to teams."""

from collections.abc import Callable

import click


def with_teams(function: Callable[..., None]) -> Callable[..., None]:
    some = click.option(
        "--team",
        "teams",
        multiple=True,
        metavar="NAME",
        help="Only this team's agents may use it. May be repeated.",
    )
    every = click.option("--all-teams", is_flag=True, help="Let every agent use it again.")
    return some(every(function))


def chosen_teams(teams: tuple[str, ...], all_teams: bool) -> dict[str, list[str]]:
    """Returns the request's field, or none, which leaves the teams as they are."""
    if teams and all_teams:
        raise click.UsageError("Give --team or --all-teams, not both.")
    return {"teams": list(teams)} if teams or all_teams else {}
