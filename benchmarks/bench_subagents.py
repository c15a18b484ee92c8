"""64 subagents against one, through the command, on a model that takes 1 s to answer them."""

import json
import os

import psutil

from benchmarks.measure import clean_folder, cost_of, least, report
from tests.support.model_server import ModelServer, Turn, say
from tests.support.repository import Repository
from tests.support.sessions import calls, task

CHILDREN = 64
memory_mb = {}  # by the number of subagents: the command's, once it has all their reports


def respond(seen):
    prompt = seen.user_texts[0]
    if not prompt.isdigit():
        return Turn("done", delay_s=1)
    if not seen.turn:
        return calls(*(task(f"part {number}") for number in range(int(prompt))))
    (command,) = psutil.Process().children()
    memory_mb[int(prompt)] = command.memory_info().rss / 1e6
    return say("done")


def main():
    with clean_folder() as folder, ModelServer() as server:
        os.environ.update(server.env())
        server.respond(respond)
        repo = Repository.create(folder / "repo")
        repo.write(".agents/settings.json", json.dumps({"subagentConcurrency": CHILDREN}))

        def wall_s(children):
            argv = ("greenroom", "code", "--trust", "-p", str(children))
            return cost_of(*argv, cwd=repo.path).wall_s

        one, many = least(lambda: wall_s(1), lambda: wall_s(CHILDREN), rounds=5)
        assert server.most_at_once == CHILDREN
    detail = f"{many:.2f} s against {one:.2f} s"
    report(f"{CHILDREN} subagents against one", many / one, 1.5, detail=detail)
    report("Memory for each", (memory_mb[CHILDREN] - memory_mb[1]) / (CHILDREN - 1), 1, unit=" MB")


if __name__ == "__main__":
    main()
