"""A canary through the installed command."""

import re
from functools import partial

import pytest

from tests.support.canaries import NEW, POLITE, RUDE, in_production, ready, sides, users
from tests.support.command import wait_until


@pytest.fixture
def run(platform, model_server, greenroom):
    in_production(platform, model_server, monitors=[POLITE])
    return lambda *args, **options: greenroom(*args, env=platform.env, **options)


def test_from_a_tenth_to_everyone(run, platform):
    assert "has had no canary" in run("canary", "faq", status=1).stderr
    platform.patch("/agents/faq", {"instructions": NEW})
    assert "v2 is a canary for 10% of production" in run("ship", "faq", "--canary", "10%").stdout
    canary = run("deploy", "faq", "--canary", "50", "--json").json["canary"]
    assert "v1, 50% on v2" in run("ls").stdout
    sides(platform, users(24))

    shown = run("canary", "faq").stdout

    rate = r"100\.0% \([\d.]+% to 100\.0%\) of \d+"
    assert re.search(rf"Runs without an error +{rate} +{rate} +inconclusive", shown), shown
    assert re.search(r"Cost of a run +\$0\.0000\d+ +\$0\.0000\d+\nLatency +p50 \d+ ms", shown)
    refused = run("rollback", "faq", "--prod", "--bundle", canary["bundle"], status=1)
    assert "nothing to go back to" in refused.stderr
    promoted = run("deploy", "faq", "--prod").stdout
    assert "was promoted." in promoted and "faq v2 is in production" in promoted


def test_it_says_how_a_canary_ended(run, platform):
    ready(platform, RUDE)
    platform.deploy("faq", "prod", canary=50)
    back = run("rollback", "faq", "--prod").stdout
    assert "It was rolled back by hand.\nfaq v1 is in production" in back

    platform.deploy("faq", "prod", canary=50)
    sides(platform, users(60))
    wait_until(lambda: platform.get("/agents/faq/canary")["status"] == "rolled_back")

    shown = run("canary", "faq").stdout
    assert "was rolled back. Monitor polite: 0.0%" in shown and "By greenroom" in shown
    why = re.search(r"greenroom runs show (\w+)", shown)[1]
    assert platform.get(f"/runs/{why}")["version"] == 2


def test_a_pipeline_that_ships_every_file_leaves_a_canary_to_a_person(run, platform, greenroom):
    file, before = greenroom.cwd / "faq.yaml", run("export", "faq").stdout
    pipeline = partial(run, "apply", "-f", file, "--ship")
    ready(platform)
    platform.deploy("faq", "prod", canary=10)
    file.write_text(run("export", "faq").stdout)
    assert "It stays a canary." in pipeline().stdout

    platform.deploy("faq")
    platform.post(f"/runs/{platform.chat('faq', 'Hi')['run']}/case", {"expect_contains": NEW})
    assert "It stays a canary." in pipeline().stdout
    run("rollback", "faq", "--prod")
    assert "The files behave as it did." in pipeline(status=1).stdout
    assert platform.get("/agents/faq")["prod"]["version"] == 1

    platform.deploy("faq", "prod", canary=10, bundle=platform.get("/agents/faq/canary")["bundle"])
    file.write_text(before)
    assert "was replaced." in pipeline("--drop-saved-cases").stdout


def test_flags_that_make_no_canary_are_refused(run):
    for flags, cause in (
        (["100"], "from 1 to 99"),
        (["0.5"], "from 1 to 99"),
        (["10", "--env", "stage"], "contradicts"),
        (["10", "--stop"], "--stop takes no --canary"),
    ):
        assert cause in run("deploy", "faq", "--canary", *flags, status=2).stderr
