"""Secrets that sign webhooks. Each belongs to one agent and one direction, and is never sent."""

from typing import Literal

import sqlalchemy as sa

from greenroom.agents.problems import Cause, Problem
from greenroom.agents.spec.kinds import Env
from greenroom.errors import GreenroomError
from greenroom.platform.core.operations import Tx
from greenroom.platform.errors import Forbidden, Invalid
from greenroom.platform.registry.team_limits import may_use, not_for
from greenroom.platform.registry.vault import absent, open_secrets, signing_fault
from greenroom.platform.storage.cipher import Cipher
from greenroom.platform.storage.tables import signers
from greenroom.platform.storage.teams import team_of

# Stage's is apart from production's, so that no version can give one the other's secret.
Direction = Literal["outgoing", "incoming", "incoming stage"]
INCOMING: dict[Env, Direction] = {"prod": "incoming", "stage": "incoming stage"}


def bind_signer(
    tx: Tx, name: str, agent: str, direction: Direction, *, standard: bool = True
) -> list[str]:
    """Checks that a secret may sign for an agent, and says so if this has bound it.

    Standard Webhooks wants more of a secret's form than GitHub and Slack do.
    """
    secret = open_secrets(tx.db, tx.platform.cipher, [name]).get(name)
    if secret is None:
        raise Invalid.of(absent(name))
    bound = _binding(tx.db, name)
    if bound not in (None, (agent, direction)) or secret.hosts:
        use = "signs other webhooks" if bound else "has hosts, which it is sent to"
        fix = "Use a secret of its own, which an admin sets with no --host."
        message, cause = f"{use}, so it cannot sign these. {fix}", Cause("secret_cannot_sign", use)
        raise Invalid.of(Problem(f"secret://{name}", message, cause=cause))
    if not (bound or tx.caller.has("admin")):
        raise Forbidden(
            f"The secret '{name}' signs for no agent yet. "
            "An admin must make this first deploy, which binds it."
        )
    if fault := signing_fault(secret.value, standard=standard):
        raise Invalid.of(Problem(f"secret://{name}", fault))
    if bound:
        return []
    tx.db.execute(signers.insert(), {"secret": name, "agent": agent, "direction": direction})
    tx.audit("secret.bind", name, agent=agent, direction=direction)
    return [f"The secret '{name}' now signs only the {direction} webhooks of '{agent}'."]


def open_signer(
    db: sa.Connection, cipher: Cipher, name: str, agent: str, direction: Direction
) -> str:
    """Returns a secret's value, if it is bound to this agent and direction."""
    if _binding(db, name) != (agent, direction):
        raise GreenroomError(
            f"The secret '{name}' no longer signs for '{agent}'. "
            "An admin must set it, and deploy the agent again."
        )
    secret = open_secrets(db, cipher, [name])[name]
    if not may_use(secret.teams, team_of(db, agent)):
        raise GreenroomError(not_for("secret", name, agent))
    return secret.value


def _binding(db: sa.Connection, name: str) -> tuple[str, str] | None:
    row = db.execute(signers.select().filter_by(secret=name)).first()
    return (row.agent, row.direction) if row else None
