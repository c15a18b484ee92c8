"""Reaches a repository's server: at the address that was checked, with the job's credential."""

import asyncio
import base64
import re
import socket
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar
from urllib.parse import urljoin

from greenroom.sandbox.repositories.host_git import GitFailed, GitFolder
from greenroom.sandbox.repositories.urls import RepositoryError, RepoUrl

_MAX_REDIRECTS = 5
# How long a server that is down is tried. At a job's start, its address may simply be wrong.
BRIEF_PATIENCE_S, LONG_PATIENCE_S = 3, 300
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.5, 15
_DOWN = re.compile(
    r"returned error: (429|50[234])|HTTP (429|50[234])|Failed to connect|Couldn't connect"
    r"|Empty reply|(Recv|Send) failure|Connection reset|transfer closed|Operation too slow"
)
_REDIRECTED = re.compile(r"returned error: 30[12378]")
_LOCATION = re.compile(r"<= Recv header: location: *(\S+)", re.IGNORECASE)
_DENIED = re.compile(r"could not read Username|Authentication failed|error: 40[13]|' not found")
T = TypeVar("T")


class _Down(RepositoryError):
    """The server cannot be reached just now."""


async def _no_credential(url: str) -> None:
    return None


@dataclass(frozen=True, slots=True)
class Access:
    """What one job may reach."""

    # Gives the addresses of a host and port. It raises if they are not allowed.
    resolve: Callable[[str, int], Awaitable[Sequence[str]]]
    # Gives the token for a repository's address, or None if it may not go there.
    credential: Callable[[str], Awaitable[str | None]] = _no_credential
    repos: Sequence[str] = ()  # bounds the submodules
    note: Callable[[str], None] = lambda text: None


@dataclass(frozen=True, slots=True)
class GitRemote:
    url: RepoUrl
    addresses: Sequence[str]
    login: str = field(repr=False)  # as Basic authentication spells it, or empty

    async def run(
        self,
        git: GitFolder,
        command: Sequence[str],
        refs: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        largest_file: int | None = None,
    ) -> bytes:
        """Runs a git command that takes this repository, and then `refs`."""
        pinned = ",".join(f"[{each}]" if ":" in each else each for each in self.addresses)
        settings = {
            # Git would follow one unchecked, and take the credential along.
            "http.followRedirects": "false",
            "http.lowSpeedLimit": "1",
            "http.lowSpeedTime": "120",
            "fetch.unpackLimit": "1",  # so that what comes is one file, whose size can be limited
        }
        if not self.url.host.startswith("["):
            settings["http.curloptResolve"] = f"{self.url.host}:{self.url.port}:{pinned}"
        if self.login:
            settings["http.extraHeader"] = f"Authorization: Basic {self.login}"
        try:
            return await git.run(
                *(*command, "--", str(self.url), *refs),
                settings=settings,
                env={"GIT_ALLOW_PROTOCOL": self.url.scheme, **(env or {})},
                largest_file=largest_file,
            )
        except GitFailed as error:
            said, output = self._masked(error.said), self._masked(error.output.decode("latin-1"))
            failure = GitFailed(command[0], said, error.exit_code, output.encode("latin-1"))
        raise failure  # outside the handler, so that it carries no unmasked original

    def _masked(self, text: str) -> str:
        """Masks the login in git's output.

        Git prints what the server says, which may repeat what it was sent.
        """
        token = base64.b64decode(self.login).decode("latin-1").partition(":")[2]
        for secret in filter(None, (self.login, token)):
            text = text.replace(secret, "***")
        return text

    async def moved_to(self, git: GitFolder) -> RepoUrl:
        """Asks again with a trace, which is the only place where git shows a redirect's target."""
        trace = {"GIT_TRACE_CURL": "1", "GIT_TRACE_CURL_NO_DATA": "1"}
        try:
            await self.run(git, ["ls-remote"], ["HEAD"], env=trace)
        except GitFailed as error:
            if found := _LOCATION.search(error.said):
                with suppress(RepositoryError, ValueError):
                    target = urljoin(f"{self.url}/info/refs", found[1]).partition("?")[0]
                    url = RepoUrl.parse(target.removesuffix("/info/refs"))
                    if target.endswith("/info/refs") and url.scheme in ("https", self.url.scheme):
                        return url
        raise RepositoryError(
            f"{self.url} redirects to a place that is no repository, or is not encrypted. "
            "Check the address, and sandbox.credential if it asks for a sign-in."
        )


async def reach(
    url: RepoUrl,
    access: Access,
    git: GitFolder,
    action: str,
    work: Callable[[GitRemote], Awaitable[T]],
    patience_s: float,
) -> T:
    """Does `work` on a repository, and tries it again while the server is down."""
    deadline, pause_s = time.monotonic() + patience_s, _FIRST_PAUSE_S
    while True:
        try:
            return await _following_redirects(url, access, git, action, work)
        except _Down:
            if time.monotonic() + pause_s > deadline:
                raise
        if patience_s > BRIEF_PATIENCE_S:
            access.note(f"{url} does not answer, so the job waits for it.")
        await asyncio.sleep(pause_s)
        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)


async def _following_redirects(
    url: RepoUrl,
    access: Access,
    git: GitFolder,
    action: str,
    work: Callable[[GitRemote], Awaitable[T]],
) -> T:
    """Treats each target of a redirect as if it had been named."""
    for _ in range(_MAX_REDIRECTS + 1):
        remote = await _checked(url, access)
        try:
            return await work(remote)
        except GitFailed as error:
            if not _REDIRECTED.search(error.said):
                kind = _Down if _DOWN.search(error.said) else RepositoryError
                raise kind(f"Cannot {action} {url}: {_explain(error, remote)}") from None
        url = await remote.moved_to(git)
    raise RepositoryError(f"Cannot {action} {url}: it redirects over {_MAX_REDIRECTS} times.")


async def _checked(url: RepoUrl, access: Access) -> GitRemote:
    try:
        addresses = await access.resolve(url.host.strip("[]"), url.port)
    except OSError as error:
        kind = _Down if error.errno == socket.EAI_AGAIN else RepositoryError
        raise kind(f"Cannot find the host {url.host}: {error.strerror}.") from None
    login = await access.credential(str(url)) or ""
    if login and ":" not in login:
        login = f"x-access-token:{login}"
    return GitRemote(url, addresses, base64.b64encode(login.encode()).decode())


def _explain(error: GitFailed, remote: GitRemote) -> str:
    if not _DENIED.search(error.said):
        return error.cause
    if remote.login:
        return "it does not exist, or the token in sandbox.credential has no right to that."
    return (
        "it does not exist, or it needs a token. "
        "Set sandbox.credential to a secret whose hosts cover this address."
    )
