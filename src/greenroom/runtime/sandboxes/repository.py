"""Which repository a run works on, how it may reach it, and what is said of it."""

from collections.abc import Sequence
from dataclasses import replace

from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.schema import SandboxSettings
from greenroom.errors import ConfigError, GreenroomError
from greenroom.models.messages import Message, UserMessage
from greenroom.runtime.call import Repo
from greenroom.runtime.services import Services
from greenroom.sandbox.repositories.remote import Access
from greenroom.sandbox.repositories.tracked import TrackedWorkspace
from greenroom.sandbox.repositories.urls import RepositoryError, RepoUrl, check_ref, choose_repo
from greenroom.text import one_line

NO_SETTINGS = SandboxSettings()


def check_repo(bundle: Bundle, repo: Repo, *, has_files: bool = False) -> str:
    """Returns the address that a run works on, or "" for none. Raises `ConfigError`."""
    if has_files and repo == Repo():
        return ""
    try:
        url = choose_repo(repo.url, (bundle.spec.sandbox_settings or NO_SETTINGS).repos)
        for ref in filter(None, (repo.ref, repo.base)):
            check_ref(ref)
    except RepositoryError as error:
        raise ConfigError(str(error)) from None
    if not url and repo != Repo():
        raise ConfigError(
            f"A ref and a base need a repository, and {bundle.slug} has no default one. "
            "Name one of its sandbox.repos."
        )
    return url


def access_for(settings: SandboxSettings, services: Services) -> Access:
    """Lets the credential go only to the server of one of `repos`, and there as its secret may."""

    async def token(url: str) -> str | None:
        asked = RepoUrl.parse(url)
        for name, listed in settings.secrets():
            pattern = RepoUrl.parse(listed, pattern=True)
            if replace(pattern, segments=()) == replace(asked, segments=()):
                try:
                    return await services.credentials.secret(name, url)
                except GreenroomError:
                    if asked.matches(pattern):
                        raise
        return None

    return Access(services.outbound.guard.resolve, token, settings.repos)


def facts(
    settings: SandboxSettings, tracked: TrackedWorkspace | None, *, as_job: bool
) -> list[str]:
    said = []
    if tracked and tracked.repo:
        said.append(f"The workspace is a clone of {tracked.repo}, at {tracked.commit}.")
        if tracked.base:
            said.append(f"That commit would be merged into {tracked.base}.")
        said.append("You cannot fetch or push it yourself.")
        if settings.push and as_job:
            said.append("Your changes are pushed to a branch for you when you finish.")
        elif settings.push:
            said.append(
                "Your changes are neither kept nor pushed, unless a call waits for approval."
            )
    if settings.setup:
        said.append(f"This set-up has been run: {one_line(settings.setup, 500)}")
    if settings.network:
        said.append(f"The only hosts that you can reach: {', '.join(settings.network)}")
    return said


def commit_message(messages: Sequence[Message], agent: str, job: str) -> str:
    """Describes a job's changes by the first line of what it was last asked."""
    asked = (each for each in reversed(messages) if isinstance(each, UserMessage))
    task = next((each.text for each in asked if not each.automatic), "")
    subject = one_line(task.strip().partition("\n")[0], 72) or "Make the job's changes"
    return f"{subject}\n\nBy the agent {agent}, in the job {job}."
