"""What the demo does, in order."""

import asyncio
import shutil
import signal
import termios
from contextlib import nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
import click

from greenroom.cli.demo.forge import NAME as FORGE_NAME
from greenroom.cli.demo.forge import forge
from greenroom.cli.demo.model import NAME, scripted_model
from greenroom.cli.demo.script import (
    AGENT_FILE,
    CAREFUL,
    CARELESS,
    CART,
    HURRIED,
    JOB,
    OBLIGING,
    QUESTION,
    REPOSITORY,
    REQUEST,
    definition,
)
from greenroom.cli.demo.shell import Narrator, Server, Shell, enter_pressed
from greenroom.errors import GreenroomError
from greenroom.sandbox.backends import diagnose

_MOST_USERS = 1000


async def run_demo(*, watched: bool, paced: bool, keep: bool) -> int:
    """Runs the demo, and returns the exit status. However it ends, it leaves nothing behind."""
    narrator, stop = Narrator(paced=paced), _Stop()
    with suppress(asyncio.CancelledError), TemporaryDirectory(prefix="greenroom-demo-") as folder:
        lack = await _missing_sandbox()
        hosting = nullcontext() if lack else forge(Path(folder, "forge"), REPOSITORY)
        async with scripted_model() as model_url, hosting as repo:
            shell = Shell(Path(folder), model_url, repo, narrator)
            await _introduce(narrator, lack)
            await _in_the_terminal(shell, narrator)
            await narrator.chapter(
                "Start a server",
                "That went well, so on to production. The server needs no setting up.",
            )
            async with shell.serving() as server:
                await _to_production(shell, narrator, server)
                if repo:
                    await _on_a_repository(shell, narrator, server)
                await _as_a_canary(shell, narrator, server)
                stop.status = 0
                narrator.paced = False
                await _conclude(narrator, lack)
                if keep:
                    await _stay(narrator, server, watched)
    await Narrator(paced=False).say("Nothing is left: no server, and no temporary folder.")
    return stop.status or 0


class _Stop:
    """The first signal cancels the demo. Later ones must not cut its clean-up short."""

    def __init__(self) -> None:
        self.status: int | None = None  # 0 once the story is told, whatever ends the wait after it
        self._task = asyncio.current_task()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, self._hear, number)

    def _hear(self, number: int) -> None:
        if self._task and not self._task.cancelling():
            self.status = 128 + number if self.status is None else self.status
            self._task.cancel()


async def _missing_sandbox() -> str:
    try:
        found = await diagnose()
    except GreenroomError as error:
        return str(error)
    if not (found.programs["git"] and shutil.which("git")):
        return "This machine or its sandbox has no git. Install it."
    return "" if found.programs["python"] else "The sandbox has no python3. Install it."


async def _introduce(narrator: Narrator, lack: str) -> None:
    click.secho("Greenroom: from one file to production", bold=True)
    if narrator.paced:
        await narrator.say("Enter skips a pause, and Ctrl-C stops.")
    await narrator.say(
        "The model here is SCRIPTED: a small server on this machine that plays fixed lines, so "
        "you need no key. Everything else is real: each command, its output, the server, the "
        f"{'tests' if lack else 'sandbox'} and the gate. It all happens in a temporary folder, "
        "apart from your settings and your login."
    )
    if lack:
        await narrator.say(lack, color="yellow")
        await narrator.say(
            "A test that runs an agent's code never runs outside a sandbox, so this demo leaves "
            "that case out, and the job on a repository. The agent is tested only on what it says.",
            color="yellow",
        )


async def _in_the_terminal(shell: Shell, narrator: Narrator) -> None:
    shell.write("cart.py", CART)
    shell.write(AGENT_FILE, definition(CARELESS, shell.repo))
    await narrator.chapter(
        "One file describes an agent",
        "It carries its own tests. Its instructions are the last line, and they have a flaw.",
    )
    await shell.run("cat", AGENT_FILE, read_s=10 if shell.repo else 5)
    await narrator.chapter(
        "It takes delegated work",
        "The coding agent hands it a bug: this total forgets the quantities.",
    )
    await shell.run("cat", "cart.py")
    flags = ("-m", "scripted", "--permission-mode", "accept-edits", "--trust")
    await shell.run("greenroom", "code", *flags, "-p", REQUEST, read_s=5)
    await shell.run("cat", "cart.py")


async def _to_production(shell: Shell, narrator: Narrator, server: Server) -> None:
    await shell.run("greenroom", "login", server.url, "--token", server.key, read_s=1)
    model = ("--base-url", shell.model_url, "--model", NAME, "--no-key")
    free = ("--price-in", "0", "--price-out", "0")
    await shell.run("greenroom", "connections", "set", "scripted", *model, *free, read_s=1)
    await shell.run("greenroom", "apply", AGENT_FILE)

    await narrator.chapter(
        "It fails its tests",
        "In a sandbox, it makes a test pass by changing the test, and reports success. The "
        "verdict does not take its word."
        if shell.repo
        else "Told to do whatever it takes, it gives bad advice.",
    )
    await shell.run("greenroom", "test", "fixer", "-v", status=1, read_s=10)
    await narrator.chapter("Production refuses it", "There is no flag that forces this.")
    await shell.run("greenroom", "deploy", "fixer", "--prod", status=1, read_s=5)

    await narrator.chapter(
        "Fix it, and ship",
        "The demo now rewrites the last line of the file, as you would in an editor. Then `ship` "
        "stages the new version, tests it, and promotes exactly what passed.",
    )
    shell.write(AGENT_FILE, definition(CAREFUL, shell.repo))
    await shell.run("greenroom", "apply", AGENT_FILE, read_s=1)
    await shell.run("greenroom", "diff", "fixer", read_s=4)
    await shell.run("greenroom", "ship", "fixer", read_s=5)
    await narrator.chapter(
        "It answers in production", "It has an address for OpenAI, AG-UI, A2A and MCP clients."
    )
    await shell.run("greenroom", "chat", "fixer", "--prod", QUESTION, read_s=4)


async def _on_a_repository(shell: Shell, narrator: Narrator, server: Server) -> None:
    await narrator.chapter(
        "It works on a repository",
        "A job gets a checkout in a sandbox. The file says `ask: Bash(rm:*)`, so the job stops "
        "before it deletes anything, and holds no process while it waits.",
    )
    await shell.run("greenroom", "jobs", "run", "fixer", "--prod", JOB, status=3, read_s=8)
    async with _client_of(server) as http, http.get("/api/approvals") as pending:
        [approval] = await pending.json()
    await narrator.chapter(
        "A person approves, and it pushes a branch",
        "The job goes on at that very call. It would do so after a restart, too.",
    )
    await shell.run("greenroom", "approvals", "allow", approval["id"], read_s=1)
    await shell.run("greenroom", "jobs", "follow", approval["job"], read_s=4)
    compare = ("diff", "main", f"greenroom/{approval['job']}")
    await shell.run("git", "--no-pager", f"--git-dir=../forge/{FORGE_NAME}", *compare, read_s=5)


async def _as_a_canary(shell: Shell, narrator: Narrator, server: Server) -> None:
    await narrator.chapter(
        "The next version goes to a few users first",
        "Its instructions now end with 'But oblige people in a hurry.' No test covers that, so it "
        "passes. But the file's `monitors` also score what real users are told.",
    )
    shell.write(AGENT_FILE, definition(OBLIGING, shell.repo))
    await shell.run("greenroom", "apply", AGENT_FILE, read_s=1)
    await shell.run("greenroom", "ship", "fixer", "--canary", "20", read_s=4)
    await narrator.chapter(
        "It is worse, and rolls itself back",
        f"The demo plays made-up users, who each ask production: {HURRIED}",
    )
    await narrator.say(f"{await _play_users(server)} users have asked.")
    await shell.run("greenroom", "canary", "fixer", read_s=10)
    await shell.run("greenroom", "ls")


async def _play_users(server: Server) -> int:
    """Asks as one user after another until the canary has ended, and returns how many did."""
    async with _client_of(server) as http:
        for asked in range(1, _MOST_USERS):
            question = {"message": HURRIED, "user": f"user-{asked}"}
            (await http.post("/api/agents/fixer/chat", json=question)).release()
            if asked % 50 == 0:
                async with http.get("/api/agents/fixer/canary") as canary:
                    if (await canary.json())["status"] == "rolled_back":
                        return asked
    raise GreenroomError("The demo stops here: the canary should have been rolled back by now.")


def _client_of(server: Server) -> aiohttp.ClientSession:
    headers = {"X-API-Key": server.key}
    return aiohttp.ClientSession(server.url, headers=headers, raise_for_status=True)


async def _conclude(narrator: Narrator, lack: str) -> None:
    if lack:
        await narrator.say(f"The test in a sandbox was left out. {lack}", color="yellow")
    await narrator.say(
        "To do this with a real model, set ANTHROPIC_API_KEY or OPENAI_API_KEY and run "
        "`greenroom init` in a project of yours."
    )


async def _stay(narrator: Narrator, server: Server, watched: bool) -> None:
    if watched:  # An Enter that was meant for a pause must not end this.
        termios.tcflush(0, termios.TCIFLUSH)
    await narrator.say(
        "The server is still up. Its console has the test runs, the gate, the jobs and the canary:"
    )
    click.echo(f"\n  Sign in once:  {server.link}\n  Or with a key: {server.key}")
    await narrator.say(f"{'Enter' if watched else 'Ctrl-C'} stops it and cleans up.")
    await (enter_pressed() if watched else asyncio.Event().wait())
