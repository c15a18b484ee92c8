"""Whole stories, as the gateway's users live them."""

from tests.support.gateway import ask, text_of
from tests.support.model_server import Call, Turn, call
from tests.support.parts import samples

TEAM = ["rt-researcher", "rt-critic", "rt-writer"]


def test_the_research_team_answers_on_stage_through_its_sub_agents(
    platform, model_server, greenroom
):
    greenroom("apply", "-f", samples("apply"), env=platform.env)
    for slug in (*TEAM, "research-team"):
        platform.patch(f"/agents/{slug}", {"llm": {"connection": "main"}})
    platform.deploy("research-team")

    def respond(seen):
        if "You coordinate" not in seen.system:
            return Turn(f"({seen.last})")
        if len(seen.results) < len(TEAM):
            return call(f"ask_{TEAM[len(seen.results)]}", message=seen.last)
        return Turn(seen.last)

    model_server.respond(respond)
    assert text_of(ask(platform.openai("research-team"), "pumps", stream=True)) == "(((pumps)))"
    [run] = platform.get("/runs")
    assert run["tokens_in"] == 7 * 10
    steps = platform.get(f"/runs/{run['id']}")["steps"]
    assert {step["agent"] for step in steps} == {*TEAM, "research-team"}


def test_the_terminal_edits_local_files_with_a_deployed_agent_as_its_model(
    platform, faq, model_server, greenroom, repo
):
    platform.promote("faq")
    write = Call("WriteFile", {"path": "answer.txt", "content": "42\n"})
    model_server.script(Turn(calls=[Call("calculator", {"expression": "6*7"}), write]), "Written.")
    env = {"OPENAI_BASE_URL": f"{platform.url}/v1", "OPENAI_API_KEY": platform.key("invoke").token}
    flags = ["-m", "openai/faq", "--permission-mode", "accept-edits"]
    assert greenroom("code", "-p", "Write it", *flags, env=env).stdout == "Written.\n"
    assert (repo.path / "answer.txt").read_text() == "42\n"
    assert model_server.requests[1].results[0] == "42"
