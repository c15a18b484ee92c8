"""Workers that open tracked workspaces, with a store in memory and real sandboxes."""

import io
import os
import subprocess
from contextlib import AsyncExitStack

from greenroom.policy.addresses import AddressGuard
from greenroom.sandbox.backends import open_sandbox
from greenroom.sandbox.repositories.cache import CloneCache
from greenroom.sandbox.repositories.remote import Access
from greenroom.sandbox.repositories.tracked import TrackedWorkspace
from greenroom.sandbox.work_folder import WorkFolder

# Each file with its kind, mode and contents, and each folder, outside git's own.
LISTING = """find . -name .git -prune -o -printf '%p %y %m %l\\n' -type f -exec sha1sum {} ';' |
    LC_ALL=C sort | cat -v"""


class MemoryStore:
    def __init__(self):
        self.stored = []

    async def append(self, save):
        self.stored.append(save.read())

    async def saves(self):
        for save in list(self.stored):
            yield io.BytesIO(save)


def access_to(gitea, token=None, repos=None, allowed=()):
    async def credential(url):
        covered = url.startswith(f"{gitea.url}/")
        return (gitea.token if token is None else token) if covered else None

    guard = AddressGuard([gitea.host, *allowed])
    return Access(guard.resolve, credential, repos or [f"{gitea.url}/acme/*"])


def publish(remote):
    """Puts a clone's refs on the server without a push, whose hooks take half a second."""
    remote.served("fetch", "-q", "--prune", "--update-head-ok", str(remote.path), "+refs/*:refs/*")


def published(gitea, files, *, hooks=False):
    """Without `hooks`, Gitea checks a push's token and takes it, but its web pages never know."""
    remote = gitea.create()
    if not hooks:
        remote.served("config", "core.hooksPath", os.devnull)
    remote.commit(files)
    publish(remote)
    return remote


class Worker(AsyncExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.cache, self.notes = folder, CloneCache(folder / "clones"), []

    async def open(self, **options):
        tracked = await TrackedWorkspace.open(self.cache, note=self.notes.append, **options)
        self.push_async_callback(tracked.aclose)
        return tracked

    async def start(self, setup="", **options):
        """Returns a workspace that is ready for its agent, and a way to run commands in it."""
        tracked, folder = await self.open(**options), None
        if tracked.repo:
            folder = WorkFolder(self.folder / "work")
            self.push_async_callback(folder.aclose)
            await tracked.checkout(folder.workspace)
        sandbox = await self.enter_async_context(await open_sandbox(tracked.files, folder=folder))

        async def run(command):
            done = await sandbox.run(f"set -e\n{command}", timeout_s=60)
            assert done.exit_code == 0, done.stdout + done.stderr
            return done.stdout.strip()

        run.sandbox = sandbox
        if setup:
            await run(setup)
        await tracked.start(sandbox, set_up=bool(setup))
        return tracked, run


def applied(diff, folder):
    """Applies a patch, and lists the files as `files_of` does."""
    subprocess.run(["git", "apply"], input=diff.encode(), cwd=folder, check=True)
    found = {}
    for top, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (os.path.join(top, name) for name in folders + names):
            name = os.path.relpath(path, folder)
            if os.path.islink(path):
                found[name] = (os.fsencode(os.readlink(path)), False, True)
            elif os.path.isfile(path):
                with open(path, "rb") as file:
                    found[name] = (file.read(), bool(os.stat(path).st_mode & 0o100), False)
    return found


async def files_of(sandbox, *skip):
    files = await sandbox.snapshot(skip=[".git", *skip])
    return {name: (file.data, file.executable, file.link) for name, file in files.items()}
