"""The end user with no server: in a session, and in a test's case."""

import yaml

from tests.support.model_server import call
from tests.support.sessions import run


async def test_a_session_acts_for_the_user_that_a_variable_names(project, model, shop, monkeypatch):
    tools = [{"name": "orders", "url": f"{shop.url}/{{caller.user}}"}]
    project.write("desk.yaml", yaml.safe_dump({"tools": tools}))
    model.script(call("orders"), "done", call("orders"), "done")

    nobody = await run(project.path, agent="desk.yaml", trust=True)
    monkeypatch.setenv("GREENROOM_USER", "customer-17")
    await run(project.path, agent="desk.yaml", trust=True)

    assert any("GREENROOM_USER" in each.text for each in nobody.events.of("notice"))
    assert "acts for an end user" in model.requests[1].results[0]
    assert [request.path for request in shop.requests] == ["/customer-17"]
