"""Subagents at work in a small project: for the snapshots, and the README's screenshot."""

import json
import threading

from greenroom import folders
from tests.support.model_server import Call, Turn
from tests.support.repository import Repository
from tests.support.sessions import play, task

REQUEST = "Discount codes can push a total below zero. Fix it, then have the team check it."
_CART = """\
def total(items, discount):
    subtotal = sum(item.price * item.count for item in items)
    return subtotal - discount.amount
"""
_FIX = {
    "path": "shop/cart.py",
    "old_string": "    return subtotal - discount.amount",
    "new_string": "    return max(subtotal - discount.amount, 0)",
}
_REVIEW = (
    "The clamp is right. One more place has the same fault:\n\n"
    "- `refund()` in `shop/orders.py` subtracts the discount again, so a refund can go negative."
)
_PLAN = ("Clamp the total at zero", "Have it reviewed and tested", "Sum up for the changelog")


def set_stage(home, server):
    """Returns the repository. Send `REQUEST`, and the tester ends up asking for approval."""
    repo = Repository.create(home / "shop")
    repo.write("shop/cart.py", _CART)
    repo.write("CHANGELOG.md", "# Changes\n")
    repo.agent("reviewer", color="purple", permissionMode="read-only", tools="ReadFile, GrepSearch")
    repo.agent("tester", color="cyan")
    repo.agent("changelog", color="orange")
    repo.commit()
    connection = {"protocol": "openai", "base_url": server.url, "context_window": 200_000}
    prices = {"price_in_per_mtok": 3, "price_out_per_mtok": 15}
    settings = {"model": "local/scripted", "connections": {"local": {**connection, **prices}}}
    folders.config_dir().mkdir(parents=True, exist_ok=True)
    (folders.config_dir() / "settings.json").write_text(json.dumps(settings))

    states = ("completed", "in_progress", "pending")
    todos = [{"content": step, "status": state} for step, state in zip(_PLAN, states, strict=True)]
    tasks = [
        task("Review the fix", "reviewer"),
        task("Test the edge cases", "tester"),
        task("Draft the entry", "changelog"),
    ]
    read = Call("ReadFile", {"path": "shop/cart.py"})
    found = "`total` subtracts the discount with **no floor**. I'll clamp it at zero."
    main = [
        Turn(calls=[Call("GrepSearch", {"pattern": "discount"}), read], usage=(4200, 90)),
        Turn(
            found, [Call("EditFile", _FIX), Call("TodoWrite", {"todos": todos})], usage=(5100, 240)
        ),
        Turn("Now three agents take it from here, side by side.", tasks, usage=(16_000, 310)),
    ]
    parts = {
        "Review the fix": [Turn(calls=[read], usage=(2900, 60)), Turn(_REVIEW, usage=(3400, 180))],
        "Test the edge cases": [
            Turn(calls=[read], usage=(2800, 50)),
            Turn(
                calls=[Call("Bash", {"command": "pytest tests/test_cart.py -q"})], usage=(3100, 420)
            ),
            Turn(hold=threading.Event()),
        ],
        "Draft the entry": [
            Turn(calls=[Call("ReadFile", {"path": "CHANGELOG.md"})], usage=(2600, 40)),
            Turn(["Fixed: a discount larger than ", "the cart"], then="stall"),
        ],
    }
    play(server, **{REQUEST: main}, **parts)
    return repo


async def play_scene(ui):
    await ui.send(REQUEST)
    conversations = ui.controller.conversations
    await ui.until(lambda: ui.app.main_screen.dialog and len(conversations.blocks) == 3)
    await ui.until(lambda: conversations.blocks[0].info.status == "done")
    await ui.until(lambda: conversations.blocks[2].agent.action == "Writing")
    return await ui.settled()
