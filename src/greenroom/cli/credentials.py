"""Which server the client commands talk to, and with which key."""

import json
import os
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from greenroom.atomic import write_whole
from greenroom.errors import ConfigError
from greenroom.folders import login_file

_FORMAT = 1


@dataclass(frozen=True)
class Login:
    url: str
    token: str = field(repr=False)
    fix: str = field(default="", compare=False)  # what to do if the server refuses the key

    def __post_init__(self) -> None:
        if not (self.token.isascii() and self.token.isprintable()):
            raise ConfigError("The key must be one line of ASCII text.")


def server_url(text: str) -> str:
    """Tidies a pasted address: a final slash or `/api`, or no scheme for this machine."""
    url = text.strip().rstrip("/").removesuffix("/api")
    if "://" not in url:
        url = (
            f"{'http' if url.partition(':')[0] in ('localhost', '127.0.0.1') else 'https'}://{url}"
        )
    try:
        parts = urlsplit(url)
        plain = not (parts.query or parts.fragment or "@" in parts.netloc or " " in url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and plain:
            return url
    except ValueError:
        pass
    raise ConfigError("The server's address must look like https://HOST or http://HOST:PORT.")


def find_login() -> Login | None:
    """Returns the environment's login, else the saved one, whose key goes only to its server."""
    url, token = (os.environ.get(f"GREENROOM_{name}", "").strip() for name in ("URL", "TOKEN"))
    fix = "Set GREENROOM_TOKEN to a key that this server accepts."
    if url and token:
        return Login(server_url(url), token, fix)
    saved = saved_login()
    if url and not (saved and saved.url == server_url(url)):
        raise ConfigError("GREENROOM_URL is set, so set GREENROOM_TOKEN to a key of that server.")
    if saved and not token:
        return Login(saved.url, saved.token, f"Run `greenroom login {saved.url}` to sign in again.")
    return saved and Login(saved.url, token, fix)


def save_login(login: Login) -> None:
    file = login_file()
    try:
        saved = {"format": _FORMAT, "url": login.url, "token": login.token}
        write_whole(file, json.dumps(saved), 0o600)
    except OSError as error:
        raise ConfigError(f"Cannot write {file}: {error.strerror}.") from None


def forget_login() -> None:
    login_file().unlink(missing_ok=True)


def from_variable(name: str) -> str:
    # The name is not repeated: it may be the value, given by mistake.
    if value := os.environ.get(name, "").strip():
        return value
    raise ConfigError("That environment variable is not set. Give its name, with no `$`.")


def saved_login() -> Login | None:
    try:
        saved = json.loads(login_file().read_text(encoding="utf-8-sig"))
        return Login(str(saved["url"]), str(saved["token"]))
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError, TypeError):
        raise ConfigError(f"Cannot read {login_file()}. Run `greenroom login URL` again.") from None
