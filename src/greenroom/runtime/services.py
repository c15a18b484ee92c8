"""What all the runs of one process share: connections, credentials and limits."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from greenroom.models.client import ModelClient
from greenroom.models.connection import Connection
from greenroom.runtime.models import CallLimits, Models

if TYPE_CHECKING:  # Most terminal sessions have no HTTP tool, and need not load these.
    from greenroom.tools.own.credentials import Credentials
    from greenroom.tools.own.dashboard import Dashboard
    from greenroom.tools.own.outbound import Outbound


@dataclass(frozen=True, slots=True)
class Limits(CallLimits):
    run_s: float = 600.0
    http_tool_s: float = 30.0
    mcp_tool_s: float = 120.0
    sub_agents: int = 8  # running at once, in one run
    jobs: int = 8  # harness jobs at once. Others wait, within their time limit.
    sandboxes: int = 32  # of chat agents at once. Others wait likewise.


class Vault(Protocol):
    """Supplies secrets at every use, so a replaced one takes effect. Raises `GreenroomError`."""

    async def with_credentials(self, connection: Connection) -> Connection:
        """Returns a bundle's connection with its key and its secret headers filled in."""

    async def secret(self, name: str, url: str) -> str:
        """Returns a secret's value. Refuses an address that is not among its hosts."""


@dataclass(frozen=True, slots=True)
class Access:
    """What a server lets one agent use."""

    vault: Vault
    dashboard: "Dashboard"


class Services:
    def __init__(
        self,
        vault: Vault,
        limits: Limits | None = None,
        allow_hosts: Iterable[str] = (),
        access_of: Callable[[str], Access] | None = None,  # by an agent's id
    ) -> None:
        self.vault = vault
        self.dashboard: Dashboard | None = None  # only a server has one
        self._access_of = access_of
        self.limits = limits or Limits()
        self.models = Models(ModelClient(), vault.with_credentials, self.limits)
        self._allow_hosts = allow_hosts

    def of(self, agent: str) -> "Services":
        """Returns these services as one agent may use them. All else about them stays shared."""
        if self._access_of is None:
            return self
        access, own = self._access_of(agent), copy(self)
        own.vault, own.dashboard, own.outbound = access.vault, access.dashboard, self.outbound
        own.models = self.models.through(access.vault.with_credentials)
        own.credentials = self.credentials.through(access.vault.secret)
        return own

    @cached_property
    def outbound(self) -> "Outbound":
        from greenroom.policy.addresses import AddressGuard
        from greenroom.tools.own.outbound import Outbound

        return Outbound(AddressGuard(self._allow_hosts))

    @cached_property
    def credentials(self) -> "Credentials":
        """Returns the credentials that all agents of the call share.

        One for all, so that what one agent sent, another cannot read back.
        """
        from greenroom.tools.own.credentials import Credentials

        return Credentials(self.vault.secret)

    async def aclose(self) -> None:
        if "outbound" in vars(self):
            await self.outbound.aclose()
        await self.models.client.aclose()
