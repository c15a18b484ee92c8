"""What a model sends to the workspace's tools, and what a sandbox gives back, on a server."""

import shutil
from itertools import count

import psutil
import pytest

from tests.bounds.caps import capped, cpu_s, while_serving
from tests.support.command import wait_until
from tests.support.model_server import Call, Turn
from tests.support.parts import need

pytestmark = pytest.mark.bounds
RULES = {"disallowed_tools": ["Bash(git push:*)", "Read(./.env)"]}
UNPARSED = "cannot be parsed"
_slugs = (f"agent-{n}" for n in count())


@pytest.fixture
def agent(server, model_server):
    need("bubblewrap", shutil.which("bwrap"))
    server.connect(model_server, slug := next(_slugs))
    server.staged(slug, llm={"connection": slug}, sandbox=True, permissions=RULES)
    return slug


def bash(command):
    return Call("Bash", {"command": command})


def python(code):
    return bash(f'python3 -c "{code}"')


def file(text, name="f"):
    """Makes a file from a Python expression."""
    return python(f"open('{name}', 'w').write({text})")


def edit(old, new, every=True):
    return Call(
        "EditFile", {"path": "f", "old_string": old, "new_string": new, "replace_all": every}
    )


def grep(pattern):
    return Call("GrepSearch", {"pattern": pattern})


def glob(pattern):
    return Call("GlobSearch", {"pattern": pattern})


def read(path="f", **more):
    return Call("ReadFile", {"path": path, **more})


# The calls of one turn, and what the last one's result says.
CALLS = {
    "edit a minified file": ([file("'var a=1;' * 200_000"), edit(";", ";\n")], "200000 replaced"),
    "edit too many places": ([file("';' * 1_000_001"), edit(";", ",")], "at most 1,000,000"),
    "edit into too large a file": ([file("';' * 33_000"), edit(";", "x" * 1024)], "32 MiB"),
    "edit lines that look alike": (
        [file(r"'x\nrow\n' * 50_000"), edit("x", "y")],
        "50000 replaced",
    ),
    "edit the end of many lines": (
        [file(r"'\n' * 30_000_000 + 'a'"), edit("a", "b")],
        "1 replaced",
    ),
    "edit what nearly matches everywhere": (
        [file(r"'a\r\n' * 10_000_000"), edit("a\n" * 50_000 + "b", "c")],
        "is not in the file",
    ),
    "read one long line": ([file("'a' * 40_000_000"), read(column=39_000_000)], "Cut here"),
    "read a device": ([bash("mkfifo f"), read()], "Not a regular file"),
    "grep with backtracking": ([file("'a' * 60 + '!'"), grep("(a|aa)+$")], "takes too long"),
    "grep with recursion": ([grep("(?R)")], "calls itself"),
    "grep with a repeated group": ([file("'a' * 500_000"), grep("(a)*$")], "f:1:aaa"),
    "grep with it on too long a line": ([file("'a' * 30_000_000"), grep("(a)*$")], "not searched"),
    "grep for many words": ([file("'w999'"), grep("|".join(f"w{n}" for n in range(1000)))], "w999"),
    "grep with nested repeats": ([grep("(" * 30 + "a" + ")+" * 30)], "too large"),
    "grep with a large count": ([grep("a{100100}")], "too large"),
    "grep for a long text": ([file("'b' * 9999"), grep("a" * 1000)], "No matches"),
    "grep for too long a text": ([grep("a" * 1001)], "over 1,000 characters"),
    "grep with too long a pattern": ([grep("a|" * 5001)], "at most 10000"),
    "glob with many braces": ([file("''", "a" * 8), glob("{a,b}" * 8)], "a" * 8),
    "glob with too many braces": ([glob("{a,b}" * 9)], "limit of 400"),
    "glob with long braces": ([glob("{a,b}" * 8 + "*a" * 470)], "over 20,000 characters"),
    "glob with open braces": ([glob("{" * 1000)], "bad glob pattern"),
    "a large ignore file": (
        [
            file(r"''.join(f'!*{n}*\n*{n}x\n' for n in range(1000))", ".gitignore"),
            python("[open(str(n), 'w') for n in range(300)]"),
            glob("*"),
        ],
        "299",
    ),
    "a long document": ([bash("wc -l <<'E'\n" + "a line of text\n" * 8000 + "E")], "8000"),
    "a long chain": ([bash("true && " * 190 + "echo done")], "done"),
    "too long a chain": ([bash("true && " * 200 + "echo done")], UNPARSED),
    "many commands": ([bash("ls; " * 300 + "echo done")], "done"),
    "many words": ([bash("echo" + " a" * 9990 + " | wc -w")], "9990"),
    "too many words": ([bash("echo" + " a" * 10_000)], UNPARSED),
    "too long a command": ([bash("#" * (128 * 1024 + 1))], UNPARSED),
    "deep substitutions": ([bash("echo $(" * 5000 + "a" + ")" * 5000)], UNPARSED),
    "pipes without end": ([bash("a|" * 60_000)], "takes too long"),
    "variables in a document": ([bash("cat <<E\n" + "$a " * 40_000 + "\nE")], "takes too long"),
    "open braces": ([bash("echo a" + "{," * 5000 + " | wc -c")], "10002"),
    "wrappers in wrappers": ([bash("xargs " * 5000 + "git status")], UNPARSED),
    "output without end": ([bash("yes")], "output limit"),
    "escape codes": ([python(r"print('a\x1b[m' * 240_000 + 'end')")], "aaaend"),
    "background commands": (
        [Call("Bash", {"command": "sleep 600", "background": True})] * 51,
        "50 background commands",
    ),
    "many calls": ([file("'text'"), *[read()] * 499], "text"),
    "too many calls": ([Call("TodoWrite", {"todos": []})] * 3000, "only its first 500"),
    "too many steps": ([Call("TodoWrite", {"todos": [{}] * 50_000})], "at most 100 items"),
    "deep arguments": (
        [Call("ReadFile", '{"path": ' + "[" * 50_000 + "]" * 50_000 + "}")],
        "Error",
    ),
    "wide arguments": ([Call("ReadFile", {"path": [0] * 250_001})], "250,000 values"),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_tool_call(server, model_server, agent, name):
    made, said = CALLS[name]
    model_server.script(Turn(calls=made), "Done.")
    with while_serving(server, max_cpu_s=15, max_memory_mb=400):
        assert server.chat(agent, "Go")["reply"] == "Done."
    assert said in model_server.requests[-1].results[-1]


def test_cancelling_a_job_ends_its_search(server, model_server, agent):
    files = python("[open(str(n), 'w').write('a' * 31 + '!') for n in range(200)]")
    model_server.script(Turn(calls=[files]), Turn(calls=[grep("(a|aa)+$")]))
    order = {"task": "Go", "env": "stage", "wait": False}
    process = psutil.Process(server.process.pid)

    with while_serving(server, max_cpu_s=20):
        job = server.post(f"/agents/{agent}/job", order)
        wait_until(lambda: len(model_server.requests) == 2)
        before = cpu_s(process)
        wait_until(lambda: cpu_s(process) > before + 2)
        server.post(f"/jobs/{job['id']}/cancel")
    with capped(process.pid, max_cpu_s=10, max_memory_mb=100):
        wait_until(lambda: process.cpu_percent(1) < 5)
