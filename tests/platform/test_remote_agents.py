"""Remote agents on the platform: the vault, the gate and the company's DLP rules."""

import pytest

from tests.support.command import wait_until
from tests.support.gateway import ask, text_of
from tests.support.remote_agents import RemoteAgent, run, text, tool

SAID = "529.982.247-25 ana@example.com EMP-0042"


@pytest.fixture
def remote():
    with RemoteAgent() as agent:
        yield agent


def test_an_edit_changes_nothing_in_production_until_it_is_promoted(platform, remote):
    def sent_by(env):
        platform.chat("support", SAID, env)
        sent = remote.requests[-1]
        return sent.path, sent.headers["x-edition"], "ana@" in sent.said

    platform.staged("support", remote={"url": remote.url, "headers": {"X-Edition": "1"}})
    platform.promote("support")
    edit = {"url": f"{remote.url}/2", "headers": {"X-Edition": "2"}, "dlp": "off"}
    platform.patch("/agents/support", {"remote": edit})
    assert "DLP is off" in str(platform.deploy("support")["warnings"])
    platform.deploy("support", "prod", status=409)
    assert (sent_by("prod"), sent_by("stage")) == (("/agui", "1", False), ("/agui/2", "2", True))
    assert "support at production's address" in str(
        platform.post("/agents/support/test")["warnings"]
    )
    platform.deploy("support", "prod")
    assert sent_by("prod") == ("/agui/2", "2", True)


def test_it_streams_through_the_gateway_with_the_vaults_header_and_is_metered(platform, remote):
    platform.put("/secrets", {"name": "support", "value": "Bearer dummy"})
    spec = {"url": remote.url, "headers": {"Authorization": "secret://support"}}
    platform.staged("support", remote=spec | {"prices": {"input_per_mtok": 3}})
    look = [*text("Wait."), *tool("c1", "look", result="42")]
    usage = [{"inputTokens": 1000}]
    remote.script(lambda got: run(*look, *text(*got.said, id="m2"), usage=usage), text("Cut"))
    assert text_of(ask(platform.openai("support"), SAID, stream=True)) == f"Wait.\n\n{SAID}"
    assert remote.requests[0].headers["authorization"] == "Bearer dummy"
    assert platform.get("/runs")[0]["cost_usd"] == 0.003
    assert "no RUN_FINISHED" in platform.chat("support", "Hello", status=502)["detail"]


def test_replicas_share_the_key_of_the_masks_and_follow_the_rules(start, remote):
    def seen_through(server):
        assert server.chat("support", SAID)["reply"] == f"You said: {SAID}"
        return remote.requests[-1].said.split()

    with start() as one, start(token=one.token) as other:
        one.staged("support", remote={"url": remote.url})
        cpf, email, staff = seen_through(one)
        assert (cpf[:5], email[:7], staff) == ("[CPF_", "[EMAIL_", "EMP-0042")
        assert seen_through(other) == [cpf, email, staff]

        rules = {"mask": ["cpf"], "patterns": {"staff": r"EMP-\d+"}}
        one.put("/governance", {"dlp": rules})
        assert other.get("/governance") == {"dlp": rules | {"phone_regions": []}}
        wait_until(lambda: seen_through(other)[:2] == [cpf, "ana@example.com"])
        assert seen_through(other)[2].startswith("[STAFF_")
        assert one.get("/audit")[0]["action"] == "governance.put"


def test_bad_rules_are_refused_and_the_old_ones_stay(platform):
    for rules, path, hint in [
        ({"mask": ["emial"]}, "dlp.mask", "email"),
        ({"patterns": {"id": "("}}, "dlp.patterns.id", "regex"),
        ({"patterns": {"id": r"\d*"}}, "dlp.patterns.id", "empty"),
        ({"patterns": {"a]b": "x"}}, "dlp.patterns", "letters"),
        ({"phone_regions": ["Brazil"]}, "dlp.phone_regions[0]", "BR"),
    ]:
        [error] = platform.put("/governance", {"dlp": rules}, status=422)["errors"]
        assert (error["path"], hint in error["message"]) == (path, True)
    assert len(platform.get("/governance")["dlp"]["mask"]) == 6
