"""Checks what names a repository and a commit in it, as text alone."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from urllib.parse import quote, unquote

from greenroom.errors import GreenroomError

_URL = re.compile(
    r"(?P<scheme>https?)://(?P<host>[a-z0-9_][a-z0-9_.-]*|\[[0-9a-f:.]+\])(?::(?P<port>\d{1,5}))?"
    r"(?P<path>/[^?#\\\s]*)",
    re.ASCII | re.IGNORECASE,
)
# Servers differ on what these mean in a path, so one that holds them matches no pattern safely.
_UNCLEAR = re.compile(r"[/\\%;?#\x00-\x1f\x7f\ufffd\ud800-\udfff]|^[. ]*$")
_NOT_A_REF = re.compile(
    r"[\x00-\x20\x7f~^:?*\[\\\ud800-\udfff]|\.\.|@\{|//|^[-+/.]|/\.|[/.]$|\.lock(/|$)|^@$"
)
_PORTS = {"http": 80, "https": 443}
_MAX_LENGTH = 1000


class RepositoryError(GreenroomError):
    """A repository cannot be named, fetched, saved or pushed. The message says why."""


@dataclass(frozen=True, slots=True)
class RepoUrl:
    """A repository's address in one spelling, which is the one that git is given."""

    scheme: str
    host: str  # an IPv6 address keeps its brackets
    port: int
    segments: tuple[str, ...]  # decoded

    @classmethod
    def parse(cls, text: str, *, pattern: bool = False) -> "RepoUrl":
        """Reads an address, or a `pattern`, whose path may hold `*`."""
        if "@" in text.partition("://")[2].partition("/")[0]:  # not shown, as it may be a token
            raise RepositoryError(
                "A repository's address cannot hold a user or a password. "
                "Put the token in a secret, and name that in sandbox.credential."
            )
        found = _URL.fullmatch(text) if len(text) <= _MAX_LENGTH else None
        if found:
            scheme = found["scheme"].lower()
            port = int(found["port"] or _PORTS[scheme])
            segments = tuple(map(unquote, found["path"][1:].removesuffix("/").split("/")))
            starred = not pattern and any("*" in segment for segment in segments)
            if 0 < port < 65536 and not starred and not any(map(_UNCLEAR.search, segments)):
                return cls(scheme, found["host"].lower().rstrip("."), port, segments)
        raise RepositoryError(
            f"{text[:200]!r} is not a repository's address. "
            "Write it like https://git.example.com/acme/app, with no query and no `..`."
        )

    def __str__(self) -> str:
        port = "" if self.port == _PORTS[self.scheme] else f":{self.port}"
        path = "/".join(quote(segment, safe="*+@=,") for segment in self.segments)
        return f"{self.scheme}://{self.host}{port}/{path}"

    def matches(self, pattern: "RepoUrl") -> bool:
        """Says whether a pattern covers it. A final `.git` makes no difference."""
        ours, theirs = self._names(), pattern._names()
        return (
            (self.scheme, self.host, self.port) == (pattern.scheme, pattern.host, pattern.port)
            and len(ours) == len(theirs)
            and all(map(_fits, ours, theirs))
        )

    def _names(self) -> tuple[str, ...]:
        return (*self.segments[:-1], self.segments[-1].removesuffix(".git"))


def _fits(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern.replace("[", "[[]"))


def is_listed(url: str, repos: Iterable[str]) -> bool:
    """Says whether any of `sandbox.repos` covers an address. Raises if it is no address."""
    parsed = RepoUrl.parse(url)
    return any(parsed.matches(RepoUrl.parse(each, pattern=True)) for each in repos)


def choose_repo(url: str, repos: Iterable[str]) -> str:
    """Returns the address that a job works on: the one it names, the default, or "" for none."""
    repos = list(repos)
    if not url:
        return str(RepoUrl.parse(repos[0])) if repos and "*" not in repos[0] else ""
    if not is_listed(url, repos):
        listed = f"It lists {', '.join(repos)}." if repos else "It lists none."
        raise RepositoryError(f"{url} is not among the agent's sandbox.repos. {listed}")
    return str(RepoUrl.parse(url))


def check_ref(ref: str) -> str:
    """Returns a branch, a tag, a commit or a full ref as it is. Refuses what git would act on."""
    if len(ref) > _MAX_LENGTH or _NOT_A_REF.search(ref):
        raise RepositoryError(
            f"{ref[:200]!r} is not a branch, a tag or a commit. "
            "Write it like main, v1.2, refs/pull/7/head or a commit's id."
        )
    return ref
