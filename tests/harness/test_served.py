"""A harness agent behind the platform, which has no code for it."""

from tests.support.gateway import ask, text_of
from tests.support.harnesses import shell, use_harnesses
from tests.support.model_server import Turn
from tests.support.platform import PlatformServer


def test_the_openai_client_talks_to_it(model_server, monkeypatch, tmp_path):
    use_harnesses(monkeypatch, "codex")
    working = Turn("Looking.", shell("codex", "echo $((6 * 7))").calls)
    model_server.respond(
        lambda seen: Turn(f"It is {seen.last.split()[-1]}.") if seen.turn else working
    )
    with PlatformServer(tmp_path) as platform:
        platform.connect(model_server)
        platform.staged("coder", harness={"id": "codex", "connection": "main"})
        client = platform.openai("coder")

        whole, streamed = ask(client), text_of(ask(client, stream=True))

    assert whole.choices[0].message.content.endswith("It is 42.")
    assert whole.usage.prompt_tokens == 20
    assert streamed.split() == ["Looking.", "It", "is", "42."]
