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

_FLAGS = {
    "issuer": ("URL", "The OpenID Connect provider through which people sign in."),
    "client_id": ("ID", "This server's client there. Its secret is GREENROOM_OIDC_CLIENT_SECRET."),
    "scopes": (
        "WORDS",
        "Asked for beside openid.  [default: profile email, and groups if offered]",
    ),
    "groups_claim": ("NAME", "The claim that lists a person's groups.  [default: groups]"),
}
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


def with_identity_provider(command: F) -> F:
    """Gives a command the options that `identity_provider` takes."""
    for name, (metavar, help) in reversed(_FLAGS.items()):
        flag = f"--oidc-{name.replace('_', '-')}"
        command = click.option(flag, metavar=metavar, help=help)(command)
    return command


def identity_provider(options: dict[str, Any]) -> "IdentityProvider | None":
    """Takes its flags out of a command's options. A variable stands in for each that is absent."""
    given = {
        name: (options.pop(f"oidc_{name}", None) or os.environ.get(_variable(name), "")).strip()
        for name in (*_FLAGS, "client_secret")
    }
    if not any(given.values()):
        return None
    for needed in ("issuer", "client_id"):
        if not given[needed]:
            flag = f"--oidc-{needed.replace('_', '-')}"
            raise ConfigError(f"Sign-in also needs {flag}, or {_variable(needed)}.")
    from greenroom.platform.config import IdentityProvider

    return IdentityProvider(
        issuer=_issuer(given["issuer"]),
        client_id=given["client_id"],
        client_secret=given["client_secret"],
        scopes=tuple(given["scopes"].replace(",", " ").split()),
        groups_claim=given["groups_claim"] or IdentityProvider.groups_claim,
    )


def _variable(name: str) -> str:
    return f"GREENROOM_OIDC_{name.upper()}"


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
