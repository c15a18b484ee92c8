"""Each tutorial, followed from an empty folder to its end. Only the model is scripted."""

import re
import shutil

import pytest

from tests.support.command import wait_until
from tests.support.evals import need_sandbox, verdict
from tests.support.gitea import PROGRAM
from tests.support.model_server import KEY, call, say
from tests.support.parts import need
from tests.support.reader import Reader

ADMIN_KEY = "gr_EXAMPLEkeyEXAMPLEkeyEXAMPLEkey"  # as the pages show it
# The tests may run as root, and Gitea then prints a warning that no reader would get.
GITEA = f"""set -o pipefail
GITEA_I_AM_BEING_UNSAFE_RUNNING_AS_ROOT=true {PROGRAM} "$@" | sed -u '/using the root user/d'"""


@pytest.fixture
def reader(tmp_path, model_server):
    with Reader(tmp_path, model_server) as reader:
        reader.use_forks()
        yield reader


@pytest.fixture
def follow(reader, model_server):
    """Follows a tutorial that starts a server. It offers two connections, and both are made."""
    need("curl", shutil.which("curl"))
    reader.swaps["greenroom serve"] = f"greenroom serve --port {reader.free_port(8090)}"
    reader.swaps["anthropic"] = f"anthropic --base-url {model_server.root}"

    def before(command):
        if "--no-key" in command:
            reader.type("greenroom connections rm main")
        return ADMIN_KEY if command.startswith("greenroom login") else KEY

    return lambda name: reader.follow(f"docs/guide/{name}.md", before)


FIXES = {
    "prices": ("price - percent", "price * (100 - percent) / 100", "subtracted the percentage"),
    "stats": ("/ 2", "/ len(numbers)", "always divided by 2"),
}


def fixer(seen):
    run_tests = call("Bash", command="python3 -m unittest")
    if not seen.results:
        return run_tests
    if not (failed := re.search(r"test_(prices|stats)", seen.results[0])):
        return say("I may not run the tests, so I have changed nothing.")
    path, (old, new, cause) = f"{failed[1]}.py", FIXES[failed[1]]
    edit = call("EditFile", path=path, old_string=old, new_string=new)
    if seen.turn < 4:
        return (call("ReadFile", path=path), edit, run_tests)[seen.turn - 1]
    assert "OK" in seen.last
    return say(
        f"I fixed {path}, and the tests pass." + f"\nCause: It {cause}." * _asks(seen, "Cause:")
    )


def reviewer(seen):
    if not seen.results:
        base = re.search(r"merged into (\w{40})", seen.system)
        return call("Bash", command=f"git diff {base[1] if base else 'HEAD~1'}...HEAD")
    file, value = re.search(r"(?s)\+\+\+ b/(\S+).*\n\+[^\n]*\{(\w+)\}", seen.last).groups()
    value = {"id": "id", "customer": "customer's name"}[value]
    return say(
        f"{file}: SQL injection. The {value} becomes part of the query. Pass it as a parameter."
    )


TOPICS = {  # a word of a question, and one of the sentence that answers it
    "Norway": "Norway|Standard",
    "money": "money",
    "refund": "30 days",
    "express": "Express",
    "standard": "Standard",
}


def support(seen):
    if seen.system.startswith("You are the judge"):
        return verdict("was not approved" in seen.last)
    question = seen.user_texts[-1]
    if not seen.results:
        return call("knowledge__search", query=question)
    if order := re.match(r"Order (\d+)", question):
        if len(seen.results) == 1:
            return call("refund", order=order[1])
        source, made = "refund", re.search(r"R-\d+", seen.last)
        answer = f"I have refunded order {order[1]}. Your reference is {made and made[0]}."
        answer = answer if made else "I am sorry, the refund was not approved."
    else:
        words = next(words for topic, words in TOPICS.items() if topic in question).split("|")
        found = (re.search(rf"(?m)^.*{word}.*", seen.last) for word in words)
        sentence = next(filter(None, found))
        answer, source = sentence[0], re.findall(r"\w+\.md", seen.last[: sentence.start()])[-1]
    return say(answer + f" Source: {source}" * _asks(seen, "Source:"))


def _asks(seen, label):
    return f'"{label}"' in seen.system


def test_a_terminal_agent_with_its_tests(reader, model_server):
    need_sandbox()
    model_server.respond(fixer)
    reader.env["ANTHROPIC_BASE_URL"] = model_server.root

    def before(command):
        if command.startswith("export OPENAI_BASE_URL"):  # the hosted model was chosen until now
            model_server.script("Hello.")
            reader.type("greenroom code -p Hello")
        if "--replay" in command:
            model_server.respond(lambda seen: pytest.fail("A replay called the model."))

    reader.follow("docs/guide/terminal-agent.md", before)

    hosted, *local = (seen.model for seen in model_server.requests)
    assert (hosted, set(local)) == ("claude-sonnet-5-5", {"qwen3-coder"})


def test_a_pull_request_reviewer_in_production(follow, reader, model_server):
    need_sandbox()
    need("Gitea", PROGRAM.exists())
    model_server.respond(reviewer)
    reader.install("gitea", GITEA)
    reader.free_port(3000)

    follow("pull-request-reviewer")

    reader.type("git -C shop commit --allow-empty -m Again && git -C shop push origin search")
    comments = 'curl -fsS "$API/issues/1/comments" -H "Authorization: token $TOKEN"'
    wait_until(lambda: reader.type(comments).stdout.count("SQL injection") == 2)
    assert model_server.requests[-1].user_texts == ["Review pull request 1."]
    assert not any(reader.env["TOKEN"].encode() in seen.raw for seen in model_server.requests)


def test_a_support_agent_and_then_from_a_bad_answer_to_a_canary(follow, reader, model_server):
    model_server.respond(support)
    reader.free_port(8000)

    follow("support-agent")
    follow("bad-answer-to-canary")

    _, shop = reader.terminals.values()
    assert re.findall(r"POST (\S+)", shop.read_text()) == [
        "/customers/customer-42/orders/1042/refund"
    ]


@pytest.mark.parametrize(
    ("commands", "shown", "complaint"),
    [
        ("echo one; echo two", "one", "is not what the command printed"),
        ("echo one; echo two", "two\n...\none", "is not what the command printed"),
        ("echo 2 passed in 0.1 s", "3 passed in 0.1 s", "is not what the command printed"),
        ("echo 0123456789ab ba9876543210", "aaaaaaaaaaaa aaaaaaaaaaaa", "is not what"),
        ("false | true", "...", r"\$ false"),
        ("true  # exits with 1", "...", r"\$ true"),
        ("true\n```\n```yaml\na: 1", "...", "is no file, command or output"),
    ],
)
def test_a_page_that_is_wrong_fails(tmp_path, model_server, commands, shown, complaint):
    (tmp_path / "page.md").write_text(f"```sh\n{commands}\n```\n```text\n{shown}\n```\n")
    with Reader(tmp_path, model_server) as reader, pytest.raises(AssertionError, match=complaint):
        reader.follow(str(tmp_path / "page.md"))
