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
from greenroom.platform.identity.people import ID_PREFIX, load_person
from greenroom.platform.storage.agent_ids import deleted_among, ids_of, slug_of
from greenroom.platform.storage.tables import keys, people
from greenroom.policy.end_users import EndUser, check_name

PREFIX = "gru1."  # The number is the format's version.

# The key's id, the agent's id, the environment, the user and the time of expiry.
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
    agent_id = await _id_of(platform, slug)
    expires_at = (platform.config.clock() + timedelta(seconds=new.ttl_s)).replace(microsecond=0)
    expires_at = min(expires_at, caller.expires_at or expires_at)
    claims = (caller.key_id, agent_id, new.env, new.user, int(expires_at.timestamp()))
    signed = PREFIX + _encoded(_CLAIMS.dump_json(claims))
    signature = _signature(platform, await _secret_of(platform, caller.key_id), signed)
    token = f"{signed}.{signature}"
    return UserToken(token=token, user=new.user, agent=slug, env=new.env, expires_at=expires_at)


async def authenticate_token(platform: Platform, token: str, origin: str = "") -> Actor:
    """Returns the actor whose user token this is, or raises `Unauthenticated`."""
    signed, _, signature = token.rpartition(".")
    key_id, agent_id, env, user, expiry = _claims_of(token)
    secret = await _secret_of(platform, key_id)
    if not hmac.compare_digest(signature.encode(), _signature(platform, secret, signed).encode()):
        raise Unauthenticated(_ENDED)
    expires_at = datetime.fromtimestamp(expiry, UTC)
    if expires_at <= platform.config.clock():
        raise Unauthenticated("This user token has expired. Mint a new one.")
    if await platform.cache.get(("deleted", agent_id), lambda db: deleted_among(db, [agent_id])):
        raise Unauthenticated("The agent of this user token was deleted.")
    slug = slug_of(agent_id)

    def narrowed(minter: Caller) -> Caller:
        if not (minter.names_users and minter.has("invoke", slug)):
            raise Unauthenticated(_ENDED)
        return Caller(
            key_id,
            minter.name,
            Roles.of("invoke"),
            frozenset([slug]),
            expires_at,
            user=EndUser(user),
            token_env=env,
            person=minter.person,
            credential="user token" if minter.person else "",
            load=lambda db: narrowed(minter.as_of(db)),
        )

    return Actor(platform, narrowed(await _minter(platform, key_id, secret)), origin)


def minter_id(token: str) -> str:
    """Returns the id of the key or the person that a token claims to be from."""
    return _claims_of(token)[0]


def _claims_of(token: str) -> tuple[str, str, Env, str, int]:
    encoded = token.rpartition(".")[0].removeprefix(PREFIX)
    try:
        return _CLAIMS.validate_json(base64.urlsafe_b64decode(encoded + "=="))
    except ValueError:
        raise Unauthenticated(_ENDED) from None


async def _secret_of(platform: Platform, key_id: str) -> str:
    """Returns what binds a token to the key, or to the person's sign-in, that minted it."""
    if key_id == FROM_ENVIRONMENT.key_id and platform.config.admin_token:
        return digest_of(platform.config.admin_token)

    def load(db: sa.Connection) -> str:
        if digest := db.scalar(sa.select(keys.c.digest).filter_by(id=key_id)):
            return str(digest)
        # A person who is let back in has a new time, so their earlier tokens stay ended.
        if since := db.scalar(sa.select(people.c.admitted_at).filter_by(id=key_id)):
            return f"{key_id} {since.isoformat()}"
        raise Unauthenticated(_ENDED)

    return await platform.cache.get(("token secret", key_id), load)


async def _minter(platform: Platform, key_id: str, secret: str) -> Caller:
    if key_id.startswith(ID_PREFIX):
        return await platform.cache.get(("person", key_id), lambda db: load_person(db, key_id))
    return (await authenticate_digest(platform, secret)).caller


async def _id_of(platform: Platform, slug: str) -> str:
    def look(db: sa.Connection) -> str:
        if agent_id := ids_of(db, [slug]).get(slug):
            return agent_id
        raise NotFound(f"There is no agent '{slug[:100]}'.")

    return await platform.cache.get(("agent_id", slug), look)


def _signature(platform: Platform, secret: str, signed: str) -> str:
    key = platform.cipher.derive(f"user tokens {secret}")
    return _encoded(hmac.digest(key, signed.encode(), "sha256"))


def _encoded(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
