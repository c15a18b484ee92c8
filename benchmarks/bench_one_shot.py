"""`greenroom code -p`, against the imports that any such tool needs, and against Claude Code."""

import os
import sys
from statistics import median

from benchmarks.measure import clean_folder, cost_of, report
from greenroom.runtime.harness.cli import INSTALLED
from greenroom.runtime.harness.clis.claude_code import CLI
from tests.support.model_server import MODEL, ModelServer, call, say
from tests.support.parts import PARTS
from tests.support.repository import Repository

FLOOR = """\
import aiohttp, click, yaml
from pydantic import BaseModel
class Model(BaseModel):
    name: str
"""
DEFINITION = """\
---
name: agent-{number}
description: Reviews part {number} of the code for correctness, style and missed edge cases.
tools: ReadFile, GrepSearch, GlobSearch, Bash
permissionMode: read-only
maxTurns: 30
---
{body}
"""


def project(folder, definitions):
    repo = Repository.create(folder)
    repo.write("notes.txt", "hello\n")
    for number in range(definitions):
        text = DEFINITION.format(number=number, body="Cite file paths and line numbers.\n" * 150)
        repo.write(f".agents/agents/agent-{number}.md", text)
    return repo.path


def read_then_answer(seen):
    """Has either program read the notes with its own tool, and fails if that went wrong."""
    if results := [text for role, text in seen.entries if role == "tool"]:
        assert "hello" in results[-1], results
        return say("ok")
    if "ReadFile" in seen.tools:
        return call("ReadFile", path="notes.txt")
    return call("Read", file_path="notes.txt")


def against_imports(folder, server, rounds):
    os.environ.update(server.env())
    one, many = project(folder / "one", 1), project(folder / "many", 1000)
    jobs = (
        lambda: cost_of(sys.executable, "-c", FLOOR),
        lambda: cost_of("greenroom", "code", "-p", "read it", cwd=one),
        lambda: cost_of("greenroom", "code", "-p", "read it", cwd=many),
    )
    taken = [[job().cpu_s for job in jobs] for _ in range(rounds)]
    # Ratios within a round, since a shared machine's speed drifts by more than the margin.
    ratio = median(run / floor for floor, run, _ in taken)
    added = median((crowded - run) / floor for floor, run, crowded in taken)
    floor, run, _ = map(median, zip(*taken, strict=True))
    detail = f"{run * 1e3:.0f} ms against {floor * 1e3:.0f} ms"
    report("One-shot run with one tool call, against the imports", ratio, 1.3, detail=detail)
    report("Added by 1,000 definitions, against the imports", added, 1)


def against_claude_code(folder, server, rounds):
    installed = PARTS / "data" / "greenroom" / "harnesses" / f"{CLI.id}-{CLI.version}"
    claude = next(installed.glob(CLI.program.removeprefix(f"{INSTALLED}/{CLI.id}/")), None)
    assert claude, "Claude Code is not installed. Run `make bench BENCH=one_shot`."
    os.environ.update(server.env("messages"), CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1")
    root = project(folder / "project", 1)

    def cost(*program):
        server.requests.clear()
        taken = cost_of(*program, "-p", "read it", cwd=root)
        assert len(server.requests) == 2, f"{program[0]} made {len(server.requests)} model calls"
        return taken

    # The first round fills the caches in the home.
    _, *taken = (
        (cost("greenroom", "code"), cost(claude, "--model", MODEL)) for _ in range(rounds + 1)
    )
    ratio = median(ours.wall_s / theirs.wall_s for ours, theirs in taken)
    cpu = median(ours.cpu_s / theirs.cpu_s for ours, theirs in taken)
    ours, theirs = (median(run.wall_s for run in runs) for runs in zip(*taken, strict=True))
    detail = f"{ours * 1e3:.0f} ms against {theirs * 1e3:.0f} ms; {cpu:.2f}x its CPU"
    report(f"Its wall time, against Claude Code {CLI.version}", ratio, 1.8, detail=detail)


def main(rounds=21):
    for compare in (against_imports, against_claude_code):
        with clean_folder() as folder, ModelServer() as server:
            server.respond(read_then_answer)
            compare(folder, server, rounds)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
