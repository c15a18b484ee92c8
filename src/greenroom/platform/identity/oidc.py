"""Asks the identity provider who someone is: OpenID Connect's code flow, with PKCE.

Nothing is kept between the two halves of a sign-in. Its state, nonce and verifier all follow from
one secret that the browser holds, and the provider's metadata and keys are fetched each time. So
any replica can finish a sign-in, and a new signing key works at once.
"""

import asyncio
import hmac
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import BaseApp, FrameworkIntegration
from authlib.integrations.base_client.async_app import AsyncOAuth2Mixin
from authlib.integrations.base_client.async_openid import AsyncOpenIDMixin
from authlib.integrations.base_client.errors import (
    InvalidIDTokenError,
    InvalidUserInfoError,
    MismatchingIssuerError,
)
from authlib.integrations.httpx_client import AsyncOAuth2Client
from joserfc.errors import JoseError

from greenroom import tls
from greenroom.bounded_http import bound
from greenroom.platform.config import IdentityProvider
from greenroom.platform.errors import Refusal, Unauthenticated, Unavailable
from greenroom.platform.identity.accounts import Account
from greenroom.text import one_line

_WAIT_S = 20
_CLOCK_SKEW_S = 60
_ENDPOINTS = ("authorization_endpoint", "token_endpoint", "jwks_uri")


class _Client(AsyncOAuth2Mixin[httpx2.Response], AsyncOpenIDMixin, BaseApp[Any]):
    client_cls = AsyncOAuth2Client


def state_of(secret: str) -> str:
    """Returns the `state` with which the provider sends this sign-in's browser back."""
    return _derived(secret, "state")


async def authorization_url(provider: IdentityProvider, secret: str, callback: str) -> str:
    """Returns the provider's page at which a sign-in begins."""
    async with _asking(provider) as client:
        offered = client.server_metadata.get("scopes_supported") or ()
        # Some providers give groups only for this scope, and others refuse it.
        scopes = provider.scopes or ["profile", "email", *({"groups"} & set(offered))]
        made = await client.create_authorization_url(
            callback,
            scope=" ".join(dict.fromkeys(["openid", *scopes])),
            state=state_of(secret),
            nonce=_derived(secret, "nonce"),
            code_verifier=_derived(secret, "verifier"),
        )
        return str(made["url"])


async def redeem(provider: IdentityProvider, secret: str, callback: str, code: str) -> Account:
    """Exchanges the provider's code for an ID token, and returns whose that is."""
    async with _asking(provider) as client:
        verifier = _derived(secret, "verifier")
        token = await client.fetch_access_token(callback, code=code, code_verifier=verifier)
        nonce = _derived(secret, "nonce")
        proven = await client.parse_id_token(token, nonce, leeway=_CLOCK_SKEW_S)
        if not proven or not proven["sub"]:
            raise _fault(provider, "sent no ID token that says who you are.")
        claims = dict(proven)
        lacking = "email" not in claims or _claim(claims, provider.groups_claim) is None
        if lacking and "userinfo_endpoint" in client.server_metadata:
            claims = await client.userinfo(token={**token, "userinfo": proven}) | claims
        return _account(provider, claims)


async def check(provider: IdentityProvider) -> None:
    """Raises `Unavailable` unless the provider answers with its metadata and its keys."""
    async with _asking(provider) as client:
        if not (await client.fetch_jwk_set())["keys"]:
            raise _fault(provider, "publishes no signing key.")


def _account(provider: IdentityProvider, claims: Mapping[str, Any]) -> Account:
    groups = _claim(claims, provider.groups_claim) or []
    groups = [groups] if isinstance(groups, str) else groups
    if not all(isinstance(group, str | int) for group in groups):
        raise _fault(provider, f"has no list of names in `{provider.groups_claim}`.")
    email = str(claims.get("email") or "")
    return Account(
        issuer=provider.issuer,
        subject=str(claims["sub"]),
        name=str(claims.get("preferred_username") or email or claims.get("name") or ""),
        email=email.lower() if claims.get("email_verified") in (True, "true") else "",
        groups=sorted(set(map(str, groups))),
    )


def _claim(claims: Any, name: str) -> Any:
    """Looks up a claim by its name, which may hold dots, or by a path like `realm_access.roles`."""
    if not isinstance(claims, Mapping):
        return None
    outer, dot, inner = name.partition(".")
    return claims.get(name, _claim(claims.get(outer), inner) if dot else None)


def _derived(secret: str, purpose: str) -> str:
    return hmac.new(secret.encode(), purpose.encode(), "sha256").hexdigest()


@asynccontextmanager
async def _asking(provider: IdentityProvider) -> AsyncIterator[_Client]:
    """Gives a client that has read the provider's metadata, and puts its failures into words."""
    client = _Client(
        FrameworkIntegration("greenroom"),
        client_id=provider.client_id,
        client_secret=provider.client_secret or None,
        server_metadata_url=f"{provider.issuer}/.well-known/openid-configuration",
        client_kwargs={
            "code_challenge_method": "S256",
            "verify": tls.shared_context(),
            "timeout": _WAIT_S,
            "event_hooks": {"response": [bound]},
        },
    )
    try:
        async with asyncio.timeout(_WAIT_S):
            _adapt(client, provider, await client.load_server_metadata())
            yield client
    except (InvalidIDTokenError, InvalidUserInfoError) as error:
        raise Unauthenticated(
            f"The identity provider's answer is not valid: {_said(error)}."
        ) from None
    except MismatchingIssuerError:
        fix = "Set --oidc-issuer to the `issuer` in its /.well-known/openid-configuration."
        raise _fault(provider, f"calls itself by another address. {fix}") from None
    except AuthlibBaseError as error:
        fix = "If that repeats, an admin should check the client's id and secret."
        raise Unauthenticated(f"The identity provider refused: {_said(error)}. {fix}") from None
    except httpx2.HTTPStatusError as error:
        status, path = error.response.status_code, error.request.url.path
        raise _fault(provider, f"answered {path} with HTTP {status}.") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError) as error:
        cause = tls.certificate_failure(error) or f"{str(error) or 'it took too long'}."
        raise _fault(provider, f"cannot be reached: {cause}") from None
    except (JoseError, ValueError, TypeError, KeyError, AttributeError):  # a document of its own
        raise _fault(provider, "does not answer as OpenID Connect requires.") from None


def _adapt(client: _Client, provider: IdentityProvider, metadata: Mapping[str, Any]) -> None:
    """Refuses a provider that cannot work, and sends the client's secret as this one takes it."""
    if missing := [name for name in _ENDPOINTS if not metadata.get(name)]:
        raise _fault(provider, f"has no {missing[0]} in its metadata.")
    signatures = metadata.get("id_token_signing_alg_values_supported") or ["RS256"]
    if all(name.startswith(("HS", "none")) for name in signatures):
        raise _fault(provider, "does not sign with a public key. Have it use RS256 or ES256.")
    methods = metadata.get("token_endpoint_auth_methods_supported") or ["client_secret_basic"]
    if provider.client_secret and "client_secret_basic" not in methods:
        client.client_kwargs["token_endpoint_auth_method"] = "client_secret_post"


def _said(error: AuthlibBaseError) -> str:
    return one_line(str(error), 200).rstrip(":. ")


def _fault(provider: IdentityProvider, what: str) -> Refusal:
    return Unavailable(f"The identity provider at {provider.issuer} {what}")
