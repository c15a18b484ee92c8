"""User tokens: a browser's short-lived right to call one agent as one end user.

Nothing is stored. A token is `gru1.CLAIMS.SIGNATURE`, signed with both the vault key and the key
that minted it, so any replica can check it, and a copy of the database cannot make one.
"""

import base64
import hmac
from datetime import UTC, datetime, timedelta
from typing import Annotated

import sqlalchemy as sa
from pydantic import AfterValidator, Field, TypeAdapter

from greenroom.agents.spec.fields import NUMERIC
from greenroom.agents.spec.kinds import Env
from greenroom.platform.core.callers import Caller, Roles
from greenroom.platform.core.operations import Actor
from greenroom.platform.core.platform import Platform
from greenroom.platform.core.shapes import Input, View
from greenroom.platform.errors import Forbidden, NotFound, Unauthenticated
from greenroom.platform.identity.keys import FROM_ENVIRONMENT, authenticate_digest, digest_of
from greenroom.platform.storage.tables import agents, keys
from greenroom.policy.end_users import EndUser, check_name

PREFIX = "gru1."  # The number is the format's version.

# The key's id, the agent, the environment, the user and the time of expiry.
_CLAIMS = TypeAdapter(tuple[str, str, Env, str, int])
_ENDED = "This user token is not valid here, or its key was revoked. Mint a new one."


class NewToken(Input):
    user: Annotated[str, AfterValidator(check_name)]
    """The end user whom every call with the token is for."""
    env: Env = "prod"
    ttl_s: Annotated[int, Field(ge=10, le=3600), NUMERIC] = 900
    """For how many seconds it works."""


class UserToken(View):
    token: str = Field(repr=False)
    user: str
    agent: str
    env: Env
    expires_at: datetime


async def mint_token(actor: Actor, slug: str, new: NewToken) -> UserToken:
    """Makes a short-lived token with which a browser calls one agent as one end user.

    It takes an admin key, or one with `names_users`.
    """
    platform, caller = actor.platform, actor.caller.needing("invoke", "mint a user token")
    if not caller.names_users:
        raise Forbidden("Only an admin key, or a key made with --names-users, mints user tokens.")
    caller.require_agents([slug])
    await _require_agent(platform, slug)
    expires_at = (platform.config.clock() + timedelta(seconds=new.ttl_s)).replace(microsecond=0)
    expires_at = min(expires_at, caller.expires_at or expires_at)
    claims = (caller.key_id, slug, new.env, new.user, int(expires_at.timestamp()))
    signed = PREFIX + _encoded(_CLAIMS.dump_json(claims))
    signature = _signature(platform, await _key_digest(platform, caller.key_id), signed)
    token = f"{signed}.{signature}"
    return UserToken(token=token, user=new.user, agent=slug, env=new.env, expires_at=expires_at)


async def authenticate_token(platform: Platform, token: str, origin: str = "") -> Actor:
    """Returns the actor whose user token this is, or raises `Unauthenticated`."""
    signed, _, signature = token.rpartition(".")
    try:
        claims = base64.urlsafe_b64decode(signed.removeprefix(PREFIX) + "==")
        key_id, slug, env, user, expiry = _CLAIMS.validate_json(claims)
    except ValueError:
        raise Unauthenticated(_ENDED) from None
    digest = await _key_digest(platform, key_id)
    if not hmac.compare_digest(signature.encode(), _signature(platform, digest, signed).encode()):
        raise Unauthenticated(_ENDED)
    expires_at = datetime.fromtimestamp(expiry, UTC)
    if expires_at <= platform.config.clock():
        raise Unauthenticated("This user token has expired. Mint a new one.")
    key = (await authenticate_digest(platform, digest)).caller
    if not (key.names_users and key.has("invoke", slug)):
        raise Unauthenticated(_ENDED)
    only = frozenset([slug])
    caller = Caller(
        key_id,
        key.name,
        Roles.of("invoke"),
        only,
        expires_at,
        user=EndUser(user),
        token_env=env,
        person=key.person,
    )
    return Actor(platform, caller, origin)


async def _key_digest(platform: Platform, key_id: str) -> str:
    if key_id == FROM_ENVIRONMENT.key_id and platform.config.admin_token:
        return digest_of(platform.config.admin_token)

    def load(db: sa.Connection) -> str:
        digest: str | None = db.scalar(sa.select(keys.c.digest).filter_by(id=key_id))
        if digest is None:
            raise Unauthenticated(_ENDED)
        return digest

    return await platform.cache.get(("key digest", key_id), load)


async def _require_agent(platform: Platform, slug: str) -> None:
    def look(db: sa.Connection) -> None:
        if db.scalar(sa.select(agents.c.slug).filter_by(slug=slug)) is None:
            raise NotFound(f"There is no agent '{slug[:100]}'.")

    await platform.cache.get(("agent exists", slug), look)


def _signature(platform: Platform, key_digest: str, signed: str) -> str:
    secret = platform.cipher.derive(f"user tokens {key_digest}")
    return _encoded(hmac.digest(secret, signed.encode(), "sha256"))


def _encoded(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
