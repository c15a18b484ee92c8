"""The CPU of `greenroom code -p`, against a script that only imports what any such tool needs."""

import os
import sys
from statistics import median

from benchmarks.measure import clean_folder, cost_of, report
from tests.support.model_server import ModelServer, call, say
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


def main():
    with clean_folder() as folder, ModelServer() as server:
        os.environ.update(server.env())
        server.respond(lambda seen: say("ok") if seen.turn else call("ReadFile", path="notes.txt"))
        one, many = project(folder / "one", 1), project(folder / "many", 1000)
        jobs = (
            lambda: cost_of(sys.executable, "-c", FLOOR),
            lambda: cost_of("greenroom", "code", "-p", "read it", cwd=one),
            lambda: cost_of("greenroom", "code", "-p", "read it", cwd=many),
        )
        rounds = [[job().cpu_s for job in jobs] for _ in range(21)]
    # Ratios within a round, since a shared machine's speed drifts by more than the margin.
    ratio = median(run / floor for floor, run, _ in rounds)
    added = median((crowded - run) / floor for floor, run, crowded in rounds)
    floor, run, _ = map(median, zip(*rounds, strict=True))
    detail = f"{run * 1e3:.0f} ms against {floor * 1e3:.0f} ms"
    report("One-shot run with one tool call, against the imports", ratio, 1.3, detail=detail)
    report("Added by 1,000 definitions, against the imports", added, 1)


if __name__ == "__main__":
    main()
