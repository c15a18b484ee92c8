"""A change to the catalog or the vault names the agents that it breaks."""

import pytest

from tests.support.canaries import in_production, with_canary
from tests.support.traffic import asked
from tests.support.work import MAIN

on_sqlite = pytest.mark.parametrize("start", ["sqlite"], indirect=True)

KEYED = {"Authorization": "secret://crm_key"}
TOOL = {"name": "look", "url": "https://crm.example.com/a"}
MCP = {"name": "crm", "url": "https://crm.example.com/mcp", "headers": KEYED}
SHIPPED = "These agents can no longer be shipped: "


def secret(api, *hosts, **fields):
    return api.put("/secrets", {"name": "crm_key", "value": "v", "hosts": hosts, **fields})


def test_a_deletion_names_all_that_use_the_thing_and_no_other(platform, model_server):
    secret(platform, "crm.example.com")
    for name in ("main", "judge", "spare"):
        platform.connect(model_server, name)
    platform.post("/catalog/skills", {"name": "tone", "content": "Be kind."})
    platform.post("/catalog/mcps", MCP)
    platform.post("/catalog/plugins", {"name": "billing", "headers": KEYED, "tools": [TOOL]})
    judged = {"llm": MAIN, "judge": {"connection": "judge"}}
    specs = {
        "toned": {"skills": ["tone"]},
        "served": {"mcps": ["crm"]},
        "plugged": {"plugins": ["billing"]},
        "own": {"tools": [TOOL | {"type": "http", "headers": KEYED}]},
        "judged": judged,
        "monitored": judged | {"monitors": [{"name": "kind", "judge": "It is kind."}]},
        "falling": {"llm": MAIN | {"fallback": [{"connection": "spare"}]}},
        "lead": {"sub_agents": ["toned"]},
        "bystander": {"instructions": "tone crm billing judge spare crm_key"},
    }
    platform.post("/apply", {"agents": [{"name": n, "spec": spec} for n, spec in specs.items()]})
    platform.deploy("judged")

    def warnings(path):
        """Asks first, which changes nothing, and then deletes as a script does."""
        tried = platform.delete(path, headers={"X-Confirm": "ask"}, status=409)["warnings"]
        assert platform.delete(path)["warnings"] == tried
        return tried

    assert warnings("/secrets/crm_key") == [
        f"{SHIPPED}own, plugged, served. They use the secret 'crm_key'.",
        "These entries of the catalog name it, and stop working: the MCP server 'crm', the plugin "
        "'billing'.",
    ]
    for path, named in {
        "skills/tone": "lead, toned. They use the skill 'tone'.",
        "mcps/crm": "served. They use the MCP server 'crm'.",
        "plugins/billing": "plugged. They use the plugin 'billing'.",
        "llm/judge": "judged, monitored. They use the connection 'judge'.",
        "llm/spare": "falling. They use the connection 'spare'.",
    }.items():
        assert warnings(f"/catalog/{path}") == [SHIPPED + named]
    for slug in specs:
        platform.deploy(slug, status=200 if slug == "bystander" else 422)


@on_sqlite
def test_a_secret_that_a_connection_sends_is_followed_to_its_agents(platform, model_server):
    secret(platform, "127.0.0.1")
    platform.connect(model_server, headers={"X-Key": "secret://crm_key"})
    platform.agent("faq", llm=MAIN)
    agents, entries = platform.delete("/secrets/crm_key")["warnings"]
    assert agents.startswith(f"{SHIPPED}faq.") and "the connection 'main'" in entries


def test_new_hosts_name_what_they_cut_off_wherever_it_runs(platform, model_server):
    secret(platform, "crm.example.com")
    in_production(platform, model_server, tools=[TOOL | {"type": "http", "headers": KEYED}])
    platform.deploy("faq")
    with_canary(platform)

    assert secret(platform, "crm.example.com", "b.example.com")["warnings"] == []
    assert secret(platform, value="new")["warnings"] == []
    at_once = "those requests fail at once: faq (canary), faq (prod), faq (stage)."
    running, specs = secret(platform, "crm.example.com/other")["warnings"]
    assert running.endswith(at_once)
    assert specs == f"{SHIPPED}faq. The secret 'crm_key' may not be sent to crm.example.com/a."
    assert secret(platform, "crm.example.com")["warnings"] == []
    [emptied] = secret(platform, no_hosts=True)["warnings"]
    assert emptied.endswith(at_once)


@on_sqlite
def test_an_edit_of_an_entry_names_those_that_it_no_longer_fits(platform, model_server):
    secret(platform, "crm.example.com")
    platform.connect(model_server)
    platform.post("/catalog/mcps", MCP)
    platform.agent("usual", llm=MAIN, mcps=["crm"])
    platform.agent("choosy", llm=MAIN | {"model": "its-own"})

    [moved] = platform.post(
        "/apply", {"mcp_servers": [MCP | {"url": "https://b.example.com"}], "agents": []}
    )["warnings"][1:]
    assert moved == f"{SHIPPED}usual. The secret 'crm_key' may not be sent to b.example.com."
    [no_model] = platform.connect(model_server, model_name="")["warnings"]
    assert no_model.startswith(f"{SHIPPED}usual.") and "no default model" in no_model


@on_sqlite
def test_a_key_that_is_removed_or_does_not_apply_is_warned_of(platform, model_server):
    def save(**fields):
        prices = {"price_in_per_mtok": 1, "price_out_per_mtok": 4}
        return platform.connect(model_server, **prices, **fields)["warnings"]

    def key_in_production():
        platform.chat("faq", "Hi", "prod")
        return model_server.requests[-1].headers.get("authorization")

    in_production(platform, model_server)
    platform.agent("draft", llm=MAIN)
    assert save(api_key="first") == []
    assert save(api_key=None, no_key=True) == [
        "These are deployed, and call the model with no key at once: faq (prod).",
        "These agents use it, and get no key: draft, faq.",
    ]
    save(api_key="first")

    moved = model_server.connection().base_url.replace("127.0.0.1", "localhost")
    stale = "send the key that belongs there until they are deployed again: faq (prod)."
    assert save(base_url=moved, api_key="second")[0].endswith(stale)
    assert save(base_url=moved, api_key=None) == []
    for key in ({"api_key": "third"}, {"api_key": None, "no_key": True}):
        assert save(base_url=moved, **key)[0].endswith(stale)
        assert key_in_production() == "Bearer first"


@on_sqlite
def test_another_protocol_takes_along_neither_the_vendors_address_nor_its_key(platform):
    def save(status=200, **fields):
        """As a form does, which sends back what it was shown."""
        [shown] = platform.get("/catalog")["llm_connections"]
        del shown["has_key"]
        return platform.post("/catalog/llm", shown | fields, status=status)

    platform.post("/catalog/llm", {"name": "main", "model_name": "m", "api_key": "of-openai"})
    platform.agent("faq", llm=MAIN)
    assert save(422, protocol="anthropic")["errors"][0]["path"] == "api_key"
    assert save(protocol="anthropic", api_key="of-anthropic")["warnings"] == []
    assert "anthropic.com" in platform.get("/catalog")["llm_connections"][0]["base_url"]

    save(base_url="https://llm.example.com", api_key="of-a-gateway")
    assert save(protocol="openai")["warnings"] == [
        "Its address and key stay, so https://llm.example.com must speak the protocol openai. "
        "It is used by: faq."
    ]


@on_sqlite
def test_a_rollback_names_the_saved_cases_that_it_drops(platform, model_server):
    in_production(platform, model_server)
    platform.put("/agents/faq/text", {"keep": True})
    for name in ("first", "second"):
        run = asked(platform, name, slug="faq")
        platform.post(f"/runs/{run}/case", {"name": name, "expect_contains": "words"})

    [warning] = platform.post("/agents/faq/rollback", {"version": 2})["warnings"]
    assert warning.startswith("This removes the case 'second', which admin saved on the server.")
    assert platform.post("/agents/faq/rollback", {"version": 3})["warnings"] == []
