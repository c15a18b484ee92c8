"""What a bundle gains against an earlier one."""

import pytest

from greenroom.agents.spec.entries import AgentEntry, CatalogMcp
from greenroom.agents.spec.freeze import Catalog, freeze
from greenroom.agents.spec.gains import checks_changed, rights_gained
from greenroom.agents.spec.schema import Spec
from greenroom.agents.spec.tools import Plugin
from greenroom.models.connection import Connection

URL = "https://shop.example.com/refunds"
TOOL = {"name": "refund", "url": URL}
AT = "the tool refund at shop.example.com"
MCP = {"name": "docs", "url": "https://docs.example.com/mcp"}
REPO = "https://git.example.com/acme/app"
CRON = {"name": "nightly", "task": "Look.", "cron": "0 3 * * *"}
MONITOR = {"name": "polite", "expect_not_contains": "Go away"}
MAIN = {"connection": "main"}


def bundle(spec, helper=None):
    specs = {"lead": spec, "helper": helper or {}}
    catalog = Catalog(
        agents={s: AgentEntry.model_validate({"name": s, "spec": specs[s]}) for s in specs},
        mcps={"crm": CatalogMcp(name="crm", url="http://10.0.0.7/mcp?tenant=secret")},
        plugins={"shop": Plugin.model_validate({"name": "shop", "tools": [TOOL]})},
        connections={
            name: Connection(name, base_url=f"https://{name}.example.com/v1", model="m")
            for name in ("main", "other")
        },
    )
    return freeze("lead", catalog)


def rules(**permissions):
    return {"sandbox": True, "permissions": permissions}


def sandbox(**settings):
    return {"sandbox": {"repos": [REPO], **settings}}


def tool(**settings):
    return {"tools": [TOOL | settings]}


# Each is before, after and what is said. The other way round gains nothing.
WIDER = [
    ({}, tool(), f"Gains {AT}"),
    ({}, {"tools": [{"type": "builtin", "name": "calculator"}]}, "Gains the tool calculator"),
    ({}, {"mcps": [MCP]}, "Gains the MCP server docs at docs.example.com"),
    ({}, {"mcps": ["crm"]}, "Gains the MCP server crm at 10.0.0.7"),
    ({}, {"plugins": ["shop"]}, "Gains the tool plugin-shop__refund at shop.example.com"),
    ({}, {"sub_agents": ["helper"]}, "Gains the subagent helper"),
    ({}, {"cors": {"origins": ["https://a.example"]}}, "Gains calls from https://a.example"),
    ({}, {"triggers": [CRON]}, "Gains the trigger nightly"),
    ({}, {"notify": {"url": URL, "secret": "secret://s"}}, "Gains `notify` at shop.example.com"),
    ({}, {"knowledge": ["sha256:" + "0" * 64]}, "Gains `knowledge`"),
    ({}, {"remote": {"url": URL}}, "Gains the remote agent at shop.example.com"),
    ({"llm": MAIN}, {"harness": {"id": "hermes", **MAIN}}, "Gains the harness hermes"),
    ({"memory": {"write": False}}, {"memory": {}}, "Gains writing memory of the scope agent"),
    ({"llm": {"client_tools": False}}, {"sandbox": True}, "Gains a sandbox"),
    (sandbox(), sandbox(network=["*.example.com"]), "Gains the host *.example.com"),
    (sandbox(), sandbox(repos=[REPO, f"{REPO}*"]), f"Gains the repository {REPO}*"),
    (sandbox(), sandbox(push=True), "Gains pushing branches"),
    (sandbox(), sandbox(setup="make"), "Gains a `setup` for its sandbox"),
    (
        sandbox(),
        sandbox(credential="secret://git"),
        "Gains the secret git, sent to git.example.com",
    ),
    (sandbox(), sandbox(max_cost_usd=1500), "Raises the limit of a run to $1,500.00"),
    (rules(tools=["Read"]), rules(), "Drops its list of allowed tools"),
    (rules(tools=["Bash(git log:*)"]), rules(tools=["Bash"]), "Allows Bash"),
    (rules(disallowed_tools=["Bash"]), rules(), "No longer denies Bash"),
    (rules(ask=["Bash(git push:*)"]), rules(), "No longer asks about Bash(git push:*)"),
    (rules(mode="read-only"), rules(), "Drops its mode, read-only"),
    (rules(), rules(mode="bypass-permissions"), "Widens its mode to bypass-permissions"),
    ({}, {"approvals": {"by": "caller"}}, "Lets a caller approve its own calls"),
    ({"llm": {"client_tools": False}}, {}, "Takes its callers' tools"),
    ({"llm": {"redact_secrets": True}}, {}, "No longer masks secrets for its model"),
    ({"live_writes": False}, {}, "Lets its tests change production"),
    (
        {"llm": MAIN},
        {"llm": MAIN | {"fallback": [{"connection": "other"}]}},
        "Gains the connection other at other.example.com",
    ),
]
# Nobody can tell which way these go.
OTHER = [
    (tool(), tool(method="DELETE"), f"Changes the method of {AT}"),
    (tool(), tool(url=f"{URL}/all"), f"Changes the url of {AT}"),
    (tool(), tool(parameters={"type": "object"}), f"Changes the parameters of {AT}"),
    (tool(), tool(headers={"X-Key": "secret://k"}), "Gains the secret k, sent to shop.example.com"),
    ({"mcps": [MCP]}, {"mcps": [MCP | {"tool_prefix": "d"}]}, "Changes the tool_prefix of the MCP"),
    ({"remote": {"url": URL}}, {"remote": {"url": URL, "dlp": "off"}}, "Changes the dlp of"),
    ({"remote": {"url": URL}}, {"remote": {"url": URL, "prod": {"url": REPO}}}, "Gains the remote"),
    ({"triggers": [CRON]}, {"triggers": [CRON | {"cron": "* * * * *"}]}, "Changes the cron of"),
    ({"memory": {}}, {"memory": {"scope": "org"}}, "Gains reading memory of the scope org"),
    ({"llm": MAIN}, {"llm": MAIN | {"prod": {"connection": "other"}}}, "Gains the connection"),
    (rules(disallowed_tools=["Edit(.env)"]), rules(disallowed_tools=["Edit"]), "No longer denies"),
]
CHECKS = [
    (tool(), tool(stub="Refunded."), "Changes the stub of the tool refund"),
    (tool(), tool(stage={"url": REPO}), "Changes the stage address of the tool refund"),
    ({"llm": MAIN}, {"llm": MAIN, "judge": {"model": "kind"}}, "Changes the model of the judge"),
    ({"monitors": [MONITOR]}, {}, "Removes the monitor polite"),
    ({"monitors": [MONITOR]}, {"monitors": [MONITOR | {"sample": 0.01}]}, "Changes the monitor"),
    ({"llm": MAIN}, {}, "Becomes the mock"),
]
HARMLESS = {
    "instructions": "Be kind.",
    "skills": [{"name": "tone", "content": "Be brief."}],
    "execution": {"effort": "high"},
    "delegation": {"timeout_minutes": 5},
    "channels": ["web"],
    "tests": [{"input": "Hello"}],
}


@pytest.mark.parametrize(("narrow", "wide", "said"), WIDER)
def test_a_wider_right_is_named_and_a_narrower_one_is_not(narrow, wide, said):
    assert rights_gained(bundle(narrow), bundle(wide)) == [said]
    assert rights_gained(bundle(wide), bundle(narrow)) == []


@pytest.mark.parametrize(("before", "after", "said"), OTHER)
def test_a_change_that_may_widen_is_a_gain(before, after, said):
    assert any(text.startswith(said) for text in rights_gained(bundle(before), bundle(after)))


@pytest.mark.parametrize(("before", "after", "said"), CHECKS)
def test_what_changes_the_meaning_of_a_pass_is_named(before, after, said):
    [found] = checks_changed(bundle(before), bundle(after))
    assert found.startswith(said)
    assert rights_gained(bundle(before), bundle(after)) == []


def test_words_models_and_new_cases_gain_nothing():
    before = bundle({"llm": MAIN, **tool(), "triggers": [CRON]})
    reworded = {**tool(description="Refunds."), "triggers": [CRON | {"task": "Look again."}]}
    after = bundle({"llm": MAIN | {"model": "larger"}, **reworded, **HARMLESS})
    assert rights_gained(before, after) == checks_changed(before, after) == []


def test_a_subagent_s_gains_are_its_lead_s():
    lead = {"sub_agents": ["helper"]}
    before, after = bundle(lead, rules(mode="accept-edits")), bundle(lead, rules() | tool())
    assert rights_gained(before, after) == [
        f"helper: Gains {AT}",
        "helper: Drops its mode, accept-edits",
    ]


def test_each_field_of_a_spec_has_been_judged():
    """A new field fails here until it is tried above, as a gain or as harmless."""
    tried = {key for *specs, _ in WIDER + OTHER + CHECKS for spec in specs for key in spec}
    assert tried | HARMLESS.keys() == Spec.model_fields.keys()
