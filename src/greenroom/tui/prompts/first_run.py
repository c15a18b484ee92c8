"""Walks a person with no model to one, and saves the choice in their personal settings."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from greenroom.local.onboarding.offers import Offers, list_offers, suggest_aliases
from greenroom.local.settings_files import edit_settings, personal_settings_path
from greenroom.models.connection import Connection, connection_to
from greenroom.models.providers import PROVIDERS, ProviderName
from greenroom.tui.drawing.status import short_path
from greenroom.tui.prompts.prompt import Ask, Option, Prompt
from greenroom.tui.state.entries import Entry, Note, Verbatim

DEMO = "demo"
MOCK = "mock"
_OLLAMA = "localhost:11434"
_PROVIDERS = (
    Option("anthropic", "Anthropic", "with an API key"),
    Option("openai", "OpenAI", "with an API key"),
    Option("ollama", "Ollama", "on this machine or another"),
    Option("custom", "Another server", "any that speaks OpenAI's API"),
    Option("other", "Another provider", "Gemini, OpenRouter, DeepSeek, Groq or Mistral"),
)
_OTHERS: tuple[ProviderName, ...] = ("gemini", "openrouter", "deepseek", "groq", "mistral")
_CLOUDS = (
    "For Azure OpenAI, Bedrock or Vertex, leave and set AZURE_OPENAI_ENDPOINT, AWS_REGION or "
    "GOOGLE_CLOUD_PROJECT."
)
_WITHOUT = (
    Option(MOCK, "Look around with the mock", "it only echoes"),
    Option(DEMO, "Watch the demo", "leaves, and runs `greenroom demo`"),
)


@dataclass
class ModelSetUp:
    ask: Ask
    connections: Mapping[str, Connection]
    _address: str = ""  # as last typed, to be mended after a failure

    async def run(self, *, first: bool) -> str | None:
        """Asks for a model, and returns its id, `MOCK` or `DEMO`, or None if the person leaves."""
        offers = await list_offers(self.connections) if first else Offers()
        problems = offers.failures
        found = Option("found", "Pick a model", f"from {', '.join(self.connections)}")
        options = [*([found] if offers.models else []), *_PROVIDERS, *(_WITHOUT if first else ())]
        while True:
            body: list[Entry] = [Verbatim("Where should the agent's model come from?")]
            body += [Note(problem, "error") for problem in problems]
            title = "Welcome to Greenroom" if first else "Add a model"
            reply = await self.ask(
                Prompt(title, body, options, escape="quit" if first else "cancel")
            )
            if reply is None or reply.value in (MOCK, DEMO):
                return reply.value if reply else None
            connection, listed = None, offers
            if reply.value != "found":
                if not (connection := await self._connection(reply.value)):
                    continue
                listed = await list_offers({connection.name: connection})
            problems = listed.failures
            if listed.models and (model := await pick_model(self.ask, listed.models)):
                _save(model, listed.models, connection)
                return model

    async def _connection(self, provider: str) -> Connection | None:
        if provider == "ollama":
            host = await self._line("Ollama's address", "As in OLLAMA_HOST.", _OLLAMA)
            return connection_to("ollama", {"OLLAMA_HOST": host}) if host else None
        kept = f"It is saved in {short_path(personal_settings_path())}."
        if provider == "custom":
            help = "Such as http://localhost:8080/v1"
            url = await self._line("The server's address", help, self._address)
            self._address = url or self._address
            key = url and await self._line("Its API key", f"Empty if it needs none. {kept}", None)
            return self._custom(url, key) if url and key is not None else None
        if provider == "other":
            options = [Option(name, PROVIDERS[name].title) for name in _OTHERS]
            body = [Verbatim(_CLOUDS, "dim")]
            reply = await self.ask(Prompt("Another provider", body, options, escape="back"))
            provider = reply.value if reply else ""
        if not (name := next((each for each in PROVIDERS if each == provider), None)):
            return None
        here = connection_to(name, os.environ)  # a key for a gateway must not go to the vendor
        help = f"For {here.url}. {kept} Or leave, and set {PROVIDERS[name].key_variables[0]}."
        key = await self._line("Your API key", help, None)
        return replace(here.without_credentials(), api_key=key) if key else None

    def _custom(self, address: str, key: str) -> Connection:
        """Makes a connection to a custom server, under a name that replaces no other."""
        url = _base_url(address, has_key=bool(key))
        names = (f"custom-{number}" if number > 1 else "custom" for number in count(1))
        taken = {name for name, other in self.connections.items() if other.url != url}
        return Connection(next(name for name in names if name not in taken), "openai", url, key)

    async def _line(self, title: str, help: str, start: str | None = "") -> str | None:
        """Asks for one line of text. With no `start`, the line is a secret."""
        body = [Verbatim(help, "dim")]
        reply = await self.ask(
            Prompt(title, body, (), "secret" if start is None else "text", start or "", "back")
        )
        return reply.text if reply else None


async def pick_model(
    ask: Ask, models: Sequence[str], *more: Option, current: str = ""
) -> str | None:
    options = [Option(id, id, "current" if id == current else "") for id in models]
    body = [Verbatim("Or type any CONNECTION/MODEL.", "dim")]
    reply = await ask(Prompt("Pick a model", body, [*options, *more], "search"))
    return (reply.value or reply.text) if reply else None


def _base_url(address: str, *, has_key: bool) -> str:
    """Takes a bare host, or a whole endpoint. A key is never sent in the clear on a guess."""
    if "://" not in address:
        local = address.startswith(("localhost:", "localhost/", "127.0.0.1", "[::1]"))
        address = f"{'https' if has_key and not local else 'http'}://{address}"
    url = address.rstrip("/").removesuffix("/chat/completions")
    return url if "/" in address.partition("://")[2].rstrip("/") else f"{url}/v1"


def _save(model: str, offered: Sequence[str], connection: Connection | None) -> None:
    def change(settings: dict[str, Any]) -> None:
        settings["model"] = model
        aliases = settings.get("modelAliases") or {}
        settings["modelAliases"] = suggest_aliases(model, offered) | aliases
        if connection:
            kind = "provider" if connection.provider else "protocol"
            entry = {kind: connection.provider or connection.protocol, "base_url": connection.url}
            entry |= {"api_key": connection.api_key} if connection.api_key else {}
            settings["connections"] = (settings.get("connections") or {}) | {connection.name: entry}

    path = personal_settings_path()
    edit_settings(path, change)
    if connection and connection.api_key:
        path.chmod(0o600)  # A file that was there before may have been readable by others.
