"""A plugin, from the catalog to the request that its tool makes."""

import pytest

from tests.support.model_turns import call
from tests.support.served import Site

SPEC = {"llm": {"connection": "main"}, "plugins": ["crm"]}


@pytest.fixture
def site(platform):
    site = platform.run(Site().__aenter__())
    yield site
    platform.run(site.__aexit__())


def crm(url, advice="Search first."):
    find = {"name": "find", "url": f"{url}/live", "stage": {"url": f"{url}/stage"}}
    skill = {"name": "leads", "content": advice}
    headers = {"Authorization": "secret://crm"}
    return {"name": "crm", "headers": headers, "tools": [find], "skills": [skill]}


def test_production_keeps_its_frozen_plugin_and_gets_the_vaults_value(platform, model_server, site):
    def use(env):
        model_server.script(call("plugin-crm__find"), "ok")
        platform.chat("sales", "Go", env)
        request, seen = site.requests[-1], model_server.requests[-1]
        return request.path, request.headers["Authorization"], seen.system.split()[-2]

    platform.connect(model_server)
    platform.put("/secrets", {"name": "crm", "value": "Bearer first"})
    platform.post("/catalog/plugins", crm(site.url))
    platform.staged("sales", **SPEC)
    platform.promote("sales")
    assert use("stage") == ("/stage", "Bearer first", "Search")

    platform.post("/catalog/plugins", crm(f"{site.url}/2", "Ask first."))
    platform.put("/secrets", {"name": "crm", "value": "Bearer second"})
    platform.deploy("sales")
    platform.deploy("sales", "prod", status=409)
    assert use("stage") == ("/2/stage", "Bearer second", "Ask")
    platform.delete("/catalog/plugins/crm")
    platform.delete("/secrets/crm", status=409)
    assert use("prod") == ("/live", "Bearer second", "Search")


def test_a_deploy_needs_the_plugin_and_a_secret_that_may_go_to_its_host(platform, model_server):
    platform.connect(model_server)
    platform.agent("sales", **SPEC)
    assert "no plugin 'crm'" in platform.deploy("sales", status=422)["detail"]
    plugin = crm("https://crm.example.com")
    platform.post("/catalog/plugins", plugin | {"headers": {"X-Token": "plain"}}, status=422)
    platform.post("/catalog/plugins", plugin)
    assert "not in the vault" in platform.deploy("sales", status=422)["detail"]
    platform.put("/secrets", {"name": "crm", "value": "x", "hosts": ["other.example.com"]})
    assert "may not be sent" in platform.deploy("sales", status=422)["detail"]
