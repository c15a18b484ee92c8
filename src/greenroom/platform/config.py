"""The settings of one server or worker process, from its flags and its environment."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from urllib.parse import urlsplit

from sqlalchemy import URL

from greenroom.platform.storage.types import now
from greenroom.runtime.services import Limits


@dataclass(frozen=True, kw_only=True)
class IdentityProvider:
    """Names the OpenID Connect provider through which people sign in, and our client there."""

    issuer: str  # with no final slash
    client_id: str
    client_secret: str = field(default="", repr=False)  # a public client has none
    scopes: tuple[str, ...] = ()  # beside `openid`. With none, the usual ones.
    groups_claim: str = "groups"

    @property
    def host(self) -> str:
        return urlsplit(self.issuer).netloc


@dataclass(frozen=True, kw_only=True)
class Config:
    data_dir: Path
    public_url: str = ""  # where clients reach the server, with no final slash, if it is known
    identity_provider: IdentityProvider | None = None
    allow_hosts: tuple[str, ...] = ()
    limits: Limits = field(default_factory=Limits)
    clock: Callable[[], datetime] = now  # in UTC, for the windows of budgets and rate limits
    works: bool = True  # takes test runs and jobs from the queues
    work_at_once: int = 4  # of each of the two, on each worker
    lease_s: float = 30  # how long a worker may be silent before others take its work
    poll_s: float = 0.2  # how often a worker, and whoever waits for work, looks at it
    # Each of these three is made up at the first start when it is empty.
    database_url: str = field(default="", repr=False)
    admin_token: str = field(default="", repr=False)
    secret_key: str = field(default="", repr=False)

    new_secret_key: str = field(default="", repr=False)  # the vault key after the next rotation
    metrics_token: str = field(default="", repr=False)  # opens the metrics and nothing else

    @classmethod
    def from_environment(cls, environ: Mapping[str, str], data_dir: Path) -> "Config":
        return cls(
            data_dir=data_dir,
            database_url=environ.get("GREENROOM_DATABASE_URL", "").strip(),
            admin_token=environ.get("GREENROOM_ADMIN_TOKEN", "").strip(),
            secret_key=environ.get("GREENROOM_SECRET_KEY", "").strip(),
            new_secret_key=environ.get("GREENROOM_NEW_SECRET_KEY", "").strip(),
            metrics_token=environ.get("GREENROOM_METRICS_TOKEN", "").strip(),
        )

    @property
    def database(self) -> str:
        file = self.data_dir.absolute() / "greenroom.db"
        return self.database_url or URL.create("sqlite", database=str(file)).render_as_string()

    @property
    def vault_key_file(self) -> Path:
        return self.data_dir / "vault.key"

    @property
    def new_vault_key_file(self) -> Path:
        return self.data_dir / "vault.key.new"
