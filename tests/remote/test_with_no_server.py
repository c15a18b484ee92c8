from tests.support.remote_agents import RemoteAgent

SPEC = """\
remote:
  url: https://agents.example.com/agui
  headers: {Authorization: "secret://support-key"}
  stage: {url: "%s"}
tests:
  - {name: echoes, input: "I am 529.982.247-25", expect_contains: "529.982.247-25"}
"""


def test_greenroom_test_masks_and_uses_the_stage_address(greenroom, repo, monkeypatch):
    monkeypatch.setenv("GREENROOM_SECRET_SUPPORT_KEY", "Bearer dummy")
    with RemoteAgent() as remote:
        (repo.path / "support.yaml").write_text(SPEC % remote.url)
        greenroom("test", "support.yaml", "--allow-host", "127.0.0.1")
    [sent] = remote.requests
    assert (sent.said[:10], sent.headers["authorization"]) == ("I am [CPF_", "Bearer dummy")
