"""A named way to reach a provider, and those that environment variables make."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache
from typing import Any, Literal, get_args
from urllib.parse import parse_qs, quote, urlsplit

from greenroom.models.names import is_claude, needs_responses
from greenroom.models.providers import PROVIDERS, ProviderName, own_url, provider_at
from greenroom.models.providers import ProtocolName as ProtocolName
from greenroom.models.providers import WireName as WireName

Headers = tuple[tuple[str, str], ...]

_OLLAMA_PORT = 11434
_AZURE_RESPONSES_SINCE = "2025-03"  # the first API version that has the route
# These become part of a host name or a path, and so must not be able to leave it.
_PLACES = {
    "region": (r"[a-z][a-z0-9-]{0,40}", "us-east-1"),
    "project": (r"[a-z0-9][a-z0-9.:-]{0,100}", "my-project"),
}


@dataclass(frozen=True, slots=True)
class Connection:
    name: str
    protocol: ProtocolName = "openai"
    base_url: str = ""  # empty means the vendor's own
    api_key: str = field(default="", repr=False)
    model: str = ""  # used when an id names only the connection
    wire: WireName | None = None
    price_in_per_mtok: float | None = None
    price_out_per_mtok: float | None = None
    context_window: int | None = None
    provider: ProviderName | None = None  # None: go by the protocol and the host
    region: str = ""
    project: str = ""
    headers: Headers = ()  # on a server, a value may be `secret://name`
    secret_headers: Headers = field(default=(), repr=False)  # kept as the key is

    def __hash__(self) -> int:
        return hash((self.name, self.base_url))  # Each model call looks it up several times.

    @property
    def url(self) -> str:
        given = self.base_url.strip().rstrip("/")
        return given or own_url(self.provider or self.protocol, self.region)

    @property
    def provider_name(self) -> ProviderName | Literal[""]:
        """Names the provider, or is empty for a compatible server of no known provider."""
        if self.provider:
            return self.provider
        return _guess_provider(self.name, self.protocol, self.url)

    @property
    def is_openai(self) -> bool:
        """Whether this is OpenAI's own service, regional hosts included."""
        return self.provider_name == "openai"

    @property
    def uses_machine_credentials(self) -> bool:
        """Whether it signs in as this machine. A host name alone never makes it do so."""
        if not (self.provider and PROVIDERS[self.provider].is_cloud) or self.api_key:
            return False
        named = {name.lower() for name, _ in self.headers + self.secret_headers}
        return not named & {"authorization", "api-key"}

    @property
    def missing_place(self) -> str | None:
        """Names the field that a cloud needs and that is not set: the region or the project."""
        key = PROVIDERS[self.provider].needs if self.provider else None
        return key if key and not getattr(self, key) else None

    @property
    def predates_responses(self) -> bool:
        """Whether its address names a version of Azure's API that has no Responses."""
        versions = parse_qs(self.url.partition("?")[2]).get("api-version", ())
        return any("2" <= version < _AZURE_RESPONSES_SINCE for version in versions)

    def wire_for(self, model: str) -> WireName:
        """Returns the wire that is set, or else the one that suits the provider and the model."""
        if self.wire:
            return self.wire
        if self.provider in ("bedrock", "vertex"):
            if is_claude(model) or model.startswith("arn:"):  # an ARN may not say what it is
                return "messages"
            return "responses" if needs_responses(model.rpartition("openai.")[2]) else "chat"
        if self.protocol == "anthropic":
            return "messages"
        if self.is_openai:
            return "responses"
        names_the_route = "/deployments/" in self.url or "/chat/completions" in self.url
        if self.provider_name in ("", "azure") and not names_the_route:
            usual = self.provider == "azure" and not self.predates_responses
            return "responses" if usual or needs_responses(model) else "chat"
        return "chat"

    def faults(self) -> Iterator[tuple[str, str]]:
        """Gives each field that does not fit the provider, and what is wrong with it."""
        provider = PROVIDERS[self.provider] if self.provider else None
        for key, (pattern, example) in _PLACES.items():
            value = getattr(self, key)
            if value and not (provider and key in provider.takes):
                takers = " or ".join(name for name, p in PROVIDERS.items() if key in p.takes)
                yield key, f"is only for the provider {takers}"
            elif value and not re.fullmatch(pattern, value):
                yield key, f"must look like {example}"
        if provider and self.wire and self.wire not in provider.wires:
            yield "wire", f"must be {' or '.join(provider.wires)} for {provider.title}"
        if not self.url:
            yield (
                "base_url",
                "is needed: https://NAME.openai.azure.com, as in AZURE_OPENAI_ENDPOINT",
            )

    def without_credentials(self) -> "Connection":
        return replace(self, api_key="", secret_headers=())

    def document(self) -> dict[str, Any]:
        """Returns JSON of what is set, without credentials. A new field so changes no hash."""
        fields: dict[str, Any] = asdict(self.without_credentials())
        fields["headers"] = dict(self.headers)
        return {
            key: float(value) if key.startswith("price") else value
            for key, value in fields.items()
            if value not in (None, "", (), {})
        }

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> "Connection":
        headers = tuple(sorted(document.get("headers", {}).items()))
        return cls(**{**document, "headers": headers})


@lru_cache(maxsize=1024)
def _guess_provider(name: str, protocol: ProtocolName, url: str) -> ProviderName | Literal[""]:
    try:
        address = urlsplit(url)
        host, port = address.hostname or "", address.port
    except ValueError:
        return ""
    if known := provider_at(host):
        return known
    if name == "ollama" or port == _OLLAMA_PORT:
        return "ollama"
    return "deepseek" if protocol == "deepseek" else ""


def connection_to(provider: ProviderName, environ: Mapping[str, str]) -> Connection:
    """Makes the provider's connection from as many of its variables as are set."""
    row = PROVIDERS[provider]
    key, token = _first(row.key_variables, environ), _first(row.token_variables, environ)
    url = _first(row.url_variables, environ)
    connection = Connection(
        provider,
        row.protocol,
        url,
        key,
        provider=provider,
        region=_first(row.region_variables, environ),
        project=_first(row.project_variables, environ),
        secret_headers=(("Authorization", f"Bearer {token}"),) if token and not key else (),
    )
    if provider == "ollama":
        return Connection(provider, base_url=_ollama_url(url) if url else row.url)
    if provider in get_args(ProtocolName):  # their variables point at other servers as often
        return replace(connection, provider=None, base_url=url or row.url)
    version = _first(("OPENAI_API_VERSION",), environ)
    if provider == "azure" and version and url and "?" not in url:
        return replace(connection, base_url=f"{url.rstrip('/')}?api-version={quote(version)}")
    return connection


def environment_connections(environ: Mapping[str, str]) -> dict[str, Connection]:
    """Makes a connection for each provider of which a variable is set."""
    connections: dict[str, Connection] = {}
    for name, row in PROVIDERS.items():
        credentials = row.key_variables + row.token_variables + row.sign_in_variables
        places = row.url_variables + row.region_variables + row.project_variables
        if _first(credentials + places, environ):
            connections[name] = connection_to(name, environ)
    return connections


def _first(variables: tuple[str, ...], environ: Mapping[str, str]) -> str:
    return next(filter(None, (environ.get(name, "").strip() for name in variables)), "")


def _ollama_url(host: str) -> str:
    """Makes a base URL of Ollama's `host`, `host:port`, `:port` or URL."""
    if "://" not in host:
        address, slash, path = host.partition("/")
        if address.startswith(":"):
            address = f"127.0.0.1{address}"
        elif ":" not in address.rpartition("]")[2]:
            address = f"{address}:{_OLLAMA_PORT}"
        host = f"http://{address}{slash}{path}"
    return host.rstrip("/").removesuffix("/v1") + "/v1"


def find_model(id: str, connections: Mapping[str, Connection]) -> tuple[Connection, str] | None:
    """Returns the connection and model of `[owner:]connection/model`, or None if none serves it."""
    head, _, name = id.strip().partition("/")
    connection = connections.get(head) or connections.get(head.rpartition(":")[2])
    if connection is None or not (name or connection.model):
        return None
    return connection, name or connection.model
