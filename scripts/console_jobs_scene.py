"""The jobs and approvals in the console's pictures: a real repository, and a scripted model."""

from tests.support.console_scene import play
from tests.support.jobs import answer, stopped
from tests.support.model_turns import Call, Turn, call
from tests.support.work import MAIN

FILES = {
    "cart.py": "def total(prices, discount=0):\n    return sum(prices) - discount\n",
    "test_cart.py": "from unittest import TestCase\n\nfrom cart import total\n\n\n"
    "class Total(TestCase):\n    def test_never_negative(self):\n"
    "        self.assertEqual(total([5], 8), 0)\n",
    "CHANGES.md": "# Changes\n",
}
TASK = "A discount can make a cart's total negative. Fix it, and have the change reviewed."
RELEASE = "git tag -a v2.4.1 -m 'Totals are never negative' && python3 -m unittest"


def _fixing():
    test = call("Bash", command="python3 -m unittest")
    fix = {"old_string": "sum(prices) - discount", "new_string": "max(0, sum(prices) - discount)"}
    return [
        test,
        call("EditFile", path="cart.py", **fix),
        call("ask_checker", message="Check the change to cart.py."),
        Turn("It keeps every total at zero or above. I found nothing else."),
        test,
        Turn("The total now stops at zero. The tests pass, and the checker found nothing."),
    ]


def set_jobs(platform, model_server, gitea):
    """Returns the ids of a job that has ended, one that waits, and one that was cancelled."""
    remote = gitea.create(FILES)
    platform.put("/secrets", {"name": "forge", "value": gitea.token, "hosts": ["127.0.0.1"]})
    order = {"type": "object", "properties": {"order": {}, "amount": {}, "note": {}}}
    refund = {"type": "http", "name": "refund", "description": "Refunds.", "parameters": order}
    refund |= {"method": "POST", "url": f"{model_server.root}/refunds"}
    platform.agent("checker", llm=MAIN)
    platform.agent("billing", llm=MAIN, tools=[refund], permissions={"ask": ["refund"]})
    platform.staged("shop-desk", llm=MAIN, sub_agents=["billing"])
    spec = {"llm": MAIN, "sub_agents": ["checker"], "permissions": {"ask": ["Bash(git tag:*)"]}}
    spec["permissions"]["ask"].append("EditFile(CHANGES.md)")
    spec["sandbox"] = {"repos": [remote.url], "credential": "secret://forge", "push": True}
    about = "Fixes a bug in the shop, and pushes a branch."
    platform.post("/agents", {"name": "Fixer", "objective": about, "spec": spec})
    platform.deploy("fixer")
    platform.promote("fixer")
    on_call = platform.key("approve", name="on-call")

    def job(slug, task, *turns, env="stage"):
        model_server.script(*turns)
        return platform.post(f"/agents/{slug}/job", {"task": task, "env": env})

    tag = call("Bash", command=RELEASE, description="Tag the release")
    steps = _fixing()
    ended = job("fixer", TASK, *steps[:-1], tag, steps[-1], env="prod")
    answer(on_call, ended["approvals"][0], "deny", reason="We tag releases on Fridays.")
    stopped(platform, ended["id"])
    cancelled = job("fixer", "Tag the release.", tag)
    platform.post(f"/jobs/{cancelled['id']}/cancel")
    waiting = job("fixer", TASK, *steps[:-1], tag, env="prod")
    platform.post(f"/jobs/{waiting['id']}/messages", {"message": "Note it too.", "wait": False})
    asked = call("ask_billing", message="Refund order 1042.")
    job("shop-desk", "My lamp came broken.", asked, refunding("The lamp came broken."))
    note = {"old_string": "# Changes\n", "new_string": "# Changes\n\n- No negative totals.\n"}
    read = call("ReadFile", path="CHANGES.md")
    job("fixer", "Note the fix.", read, call("EditFile", path="CHANGES.md", **note))
    job("shop-desk", "Refund me.", asked, refunding("pay\u200bto \u202e0001 שלום עולם 12 \t\n"))
    model_server.respond(lambda seen: _desk(seen) if _at_the_desk(seen) else play(seen))
    return ended["id"], waiting["id"], cancelled["id"]


def refunding(note):
    return Turn(calls=[Call("refund", {"order": "A-1042", "amount": 89.5, "note": note})])


def _at_the_desk(seen):
    return "lamp" in seen.user_texts[-1]


def _desk(seen):
    if "Refund" in seen.user_texts[-1]:
        return refunding("The lamp came broken.")
    return call("ask_billing", message="Refund the lamp of order 1042.")
