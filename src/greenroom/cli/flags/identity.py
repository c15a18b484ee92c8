"""The flags that name a server's identity provider."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

import click

from greenroom.errors import ConfigError

if TYPE_CHECKING:
    from greenroom.platform.config import IdentityProvider

F = TypeVar("F", bound=Callable[..., Any])

_VARIABLES = {
    "issuer": "GREENROOM_OIDC_ISSUER",
    "client_id": "GREENROOM_OIDC_CLIENT_ID",
    "client_secret": "GREENROOM_OIDC_CLIENT_SECRET",  # which has no flag, as others can see those
    "scopes": "GREENROOM_OIDC_SCOPES",
    "groups_claim": "GREENROOM_OIDC_GROUPS_CLAIM",
}
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


def with_identity_provider(command: F) -> F:
    """Gives a command the options that `identity_provider` takes."""
    issuer = click.option(
        "--oidc-issuer", metavar="URL", help="The OpenID Connect provider at which people sign in."
    )
    client = click.option(
        "--oidc-client-id",
        metavar="ID",
        help="This server's client id at that provider. Put the client's secret in "
        "GREENROOM_OIDC_CLIENT_SECRET.",
    )
    scopes = click.option(
        "--oidc-scopes",
        metavar="WORDS",
        help="The scopes to ask for besides openid.  [default: profile email, and groups if "
        "offered]",
    )
    groups = click.option(
        "--oidc-groups-claim",
        metavar="NAME",
        help="The claim that lists a person's groups.  [default: groups]",
    )
    return issuer(client(scopes(groups(command))))


def identity_provider(options: dict[str, Any]) -> "IdentityProvider | None":
    """Takes its flags out of a command's options. A variable stands in for each that is absent."""
    given = {
        name: (options.pop(f"oidc_{name}", None) or os.environ.get(variable, "")).strip()
        for name, variable in _VARIABLES.items()
    }
    if not any(given.values()):
        return None
    for needed, flag in (("issuer", "--oidc-issuer"), ("client_id", "--oidc-client-id")):
        if not given[needed]:
            raise ConfigError(f"Sign-in also needs {flag}, or {_VARIABLES[needed]}.")
    from greenroom.platform.config import IdentityProvider

    return IdentityProvider(
        issuer=_issuer(given["issuer"]),
        client_id=given["client_id"],
        client_secret=given["client_secret"],
        scopes=tuple(given["scopes"].replace(",", " ").split()),
        groups_claim=given["groups_claim"] or IdentityProvider.groups_claim,
    )


def _issuer(given: str) -> str:
    issuer = given.rstrip("/").removesuffix("/.well-known/openid-configuration")
    try:
        parts = urlsplit(issuer)
        safe = parts.scheme == "https" or (
            parts.scheme == "http" and parts.hostname in _THIS_MACHINE
        )
        if safe and parts.hostname and parts.port != 0 and set(issuer).isdisjoint("@?# "):
            return issuer
    except ValueError:
        pass
    raise ConfigError(
        "--oidc-issuer must look like https://id.example.com. Only this machine may use http."
    )
