"""The support example, as its reader runs it: here, and then on a server."""

import shutil

from greenroom.platform.registry import examples
from greenroom.tools.own.outbound import Outbound
from tests.support.console_scene import play


def test_a_refund_is_approved_and_denied_with_no_request_to_the_shop(
    repo, greenroom, model, platform, monkeypatch
):
    requests = []
    monkeypatch.setattr(Outbound, "request", lambda *given, **more: requests.append(given))
    shutil.copytree(examples.FOLDER / "support", repo.path / "support")
    model.respond(play)
    tested = greenroom("test", "support", "--trust", "--json").json
    assert (tested["status"], len(tested["results"]), tested["warnings"]) == ("passed", 7, [])
    answers = [seen.last for seen in model.requests]
    assert sum(answer.startswith('{"status": "refunded"') for answer in answers) == 1
    assert sum(answer.startswith("Error:") for answer in answers) == 1

    platform.connect(model)
    greenroom.env |= {"GREENROOM_URL": platform.url, "GREENROOM_TOKEN": platform.token}
    greenroom("apply", "support", "-m", "main")
    greenroom("ship", "support")
    assert platform.get("/agents/support")["prod"]["version"] == 1
    assert requests == []


def test_it_keeps_its_files_in_an_environment_that_a_project_ignores(repo, monkeypatch):
    installed = shutil.copytree(examples.FOLDER, repo.path / ".venv/greenroom/examples")
    (repo.path / ".venv/.gitignore").write_text("*\n")
    monkeypatch.setattr(examples, "FOLDER", installed)
    files = examples.examples.__wrapped__()["support/support.md"].files
    assert (installed / "support/handbook/refunds.md").read_bytes() in files.values()
