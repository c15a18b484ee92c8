"""From a bad answer in production to its fix, through the installed command and a real server."""

import json
import re

from tests.support.command import wait_until
from tests.support.evals import verdict
from tests.support.files import write_files
from tests.support.model_turns import Call, Turn, say
from tests.support.quality import feedback
from tests.support.replicas import replica

DESK = """\
---
description: Says where an order is.
model: main/scripted
sandbox: false
spec:
  tools:
    - name: lookup
      url: SHOP/lookup
      parameters: {type: object, properties: {order: {type: string}}}
monitors:  # These run in production.
  - {name: names the order, expect_regex: 'Order \\d+'}
tests:
  - name: looks it up
    input: Where is order 1?
    stubs: {lookup: '{"arrives": "Monday"}'}
    expect_calls: [lookup]
---
Look the order up.
"""
FIX = "Say when it arrives.\n"
NEW_MONITOR = "  - {name: gives a day, expect_contains: Friday}\n"


def clerk(seen):
    """Gives the day only if its instructions say so. As a judge, it wants the day."""
    if seen.system.startswith("You are the judge"):
        return verdict("Friday" in json.loads(seen.last.partition("Record:\n")[2])["answer"])
    order = re.search(r"order (\d+)", " ".join(text for _, text in seen.entries))[1]
    if seen.entries[-1][0] != "tool":
        return Turn(calls=[Call("lookup", {"order": order})])
    day = json.loads(seen.last)["arrives"]
    return say(
        f"Order {order} arrives on {day}."
        if FIX.strip() in seen.system
        else f"Order {order} is late."
    )


def test_a_thumbs_down_becomes_a_case_whose_fix_reaches_everyone(greenroom, model_server, shop):
    model_server.respond(clerk)
    shop.routes["/lookup"] = lambda request: '{"arrives": "Friday", "buyer": "ana@example.com"}'
    first = DESK.replace("SHOP", shop.url)
    write_files(greenroom.cwd, {"desk.md": first})
    file = greenroom.cwd / "desk.md"
    with replica(greenroom, "--allow-host", "127.0.0.1") as server:
        greenroom.env = {"GREENROOM_URL": server.url, "GREENROOM_TOKEN": server.token}
        server.connect(model_server)
        app = server.key("invoke")

        def answer_to(number):
            chat = [
                {"role": "user", "content": f"I am waiting for order {number}."},
                {"role": "assistant", "content": "How can I help?"},
                {"role": "user", "content": "Where is it?"},
            ]
            client = app.openai("desk", "prod").chat.completions
            done = client.create(model="desk", messages=chat, user=f"user-{number}")
            return done.id, done.choices[0].message.content

        # It is shipped, and one of its users is unhappy.
        greenroom("apply", file, "--ship")
        greenroom("runs", "text", "on", "desk")
        runs = [answer_to(number)[0] for number in range(10)]
        feedback(app, runs[7], 0, "desk", comment="It does not say when.")
        [found] = greenroom("runs", "ls", "desk", "--feedback", "bad", "--json").json
        assert found["id"] == runs[7]

        # That conversation becomes a case, which shuts the gate.
        greenroom("runs", "to-test", found["id"])
        written = file.read_text()
        assert written.startswith(first.partition("---\nLook")[0])
        assert "waiting for order 7" in written and "It does not say when." in written
        assert "ana@example.com" not in written and "user-7" not in written
        shop.requests.clear()
        greenroom("apply", file)
        failing = greenroom("test", "desk", "--json", status=1).json["results"]
        assert [each["passed"] for each in failing] == [True, False]
        greenroom("ship", "desk", "--canary", 10, status=1)

        # The fix is tried on the real conversations, with no call to the shop.
        file.write_text(written.replace("tests:\n", f"{NEW_MONITOR}tests:\n") + FIX)
        greenroom("apply", file)
        compared = greenroom("test", "desk", "--traffic", 10).stdout
        assert "Order 7 is late." in compared and "Order 7 arrives on Friday." in compared
        assert "Monitor gives a day: better. 10 won and 0 lost" in compared
        assert not shop.requests

        # Some users get it, and like it better.
        greenroom("ship", "desk", "--canary", 50)
        answers = dict(map(answer_to, range(100, 160)))
        assert {"Friday" in text for text in answers.values()} == {True, False}
        for run, text in answers.items():
            feedback(app, run, int("Friday" in text), "desk")
        wait_until(lambda: server.get("/agents/desk/canary")["verdict"] == "better")
        assert re.search(r"Good feedback .* better", greenroom("canary", "desk").stdout)
        assert server.get("/agents/desk")["prod"]["version"] == 1

        # A person gives it to everyone, and the new monitor starts.
        assert "was promoted" in greenroom("deploy", "desk", "--prod").stdout
        assert server.get("/agents/desk")["canary"] is None
        assert all("Friday" in answer_to(number)[1] for number in range(100, 110))
        scored = r"gives a day .*\n.*\n +v3 +100%.* 10 +0 +0\n"
        wait_until(lambda: re.search(scored, greenroom("monitors", "desk").stdout))
