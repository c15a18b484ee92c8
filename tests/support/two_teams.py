"""Teams on one server: people with roles in them, and an agent with one of everything."""

from greenroom.agents.file_store import reference_to
from tests.support.files import upload_folder
from tests.support.jobs import refunder
from tests.support.model_turns import call, say
from tests.support.people import sign_in_as


def member(platform, name, **roles):
    """A new person's login, as in `member(platform, "ana", sales="release approve")`."""
    platform.post("/people", {"name": name})
    for team, held in roles.items():
        for role in held.split():
            platform.post("/roles", {"person": name, "team": team, "role": role})
    return sign_in_as(platform, name)


def in_team(api, team, slug, *, status=200, **spec):
    return api.post("/agents", {"name": slug, "team": team, "spec": spec}, status=status)


def echo_or_refund(seen):
    return call("refund", amount=5) if seen.last.startswith("refund") else say(seen.last)


def populate(platform, model_server, shop, team, slug):
    """Gives a team an agent, with the team's name in all its texts. Returns what has an id."""
    model_server.respond(echo_or_refund)
    platform.post("/agents", {"name": slug, "objective": team, "team": team})
    platform.connect(model_server, f"{team}-models", teams=[team], price_in_per_mtok=1)
    secret = {"name": f"{team}-key", "value": f"{team}-value", "hosts": ["127.0.0.1"]}
    platform.put("/secrets", secret | {"teams": [team]})
    platform.put(f"/agents/{slug}/text", {"keep": True})
    document = f"All about {team}.".encode()
    spec = refunder(
        shop,
        llm={"connection": f"{team}-models"},
        instructions=team,
        knowledge=[upload_folder(platform, {f"{team}.md": document})],
        tests=[{"name": team, "input": team, "expect_contains": team}],
        triggers=[{"name": "nightly", "cron": "0 3 29 2 *", "task": team}],
        live_writes=False,
    )
    path = f"/agents/{slug}"
    platform.put(f"{path}/spec", spec)
    [test] = platform.post(f"{path}/ship")["tests"]
    found = {"slug": slug, "team": team, "test": test["id"], "file": reference_to(document)}
    found["run"] = platform.chat(slug, team, "prod")["run"]
    found["job"] = platform.post(f"{path}/job", {"task": team})["id"]
    [approval] = platform.post(f"{path}/job", {"task": f"refund {team}"})["approvals"]
    found["response"] = platform.openai(slug, "prod").responses.create(model=slug, input=team).id
    platform.put("/promotion-rules", {"team": team, "when": "always"})
    platform.patch(path, {"instructions": f"{team}, edited"})
    [promotion] = platform.post(f"{path}/ship", status=409)["waiting"]
    found |= {"approval": approval["id"], "promotion": promotion["id"]}
    return found | {"bundle": promotion["against_bundle"]}
