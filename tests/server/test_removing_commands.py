"""`greenroom rm` and `apply --prune`, against a server."""

import pytest

from tests.support.pty_screen import PtyScreen


@pytest.fixture
def greenroom(greenroom, platform):
    greenroom.env.update(platform.env)
    return greenroom


def slugs(api):
    return [agent["slug"] for agent in api.get("/agents")]


def test_rm_deletes_all_or_none_and_production_only_by_force(platform, greenroom):
    for slug in ("aide", "live"):
        platform.agent(slug)
    platform.agent("lead", sub_agents=["aide"])
    platform.promote("live")
    platform.key("user", agents=["lead"])

    assert "no agent 'leed'" in greenroom("rm", "aide", "leed", status=1).stderr
    assert "is a subagent of lead" in greenroom("rm", "aide", status=1).stderr
    refusal = greenroom("rm", "lead", "live", status=1).stderr
    assert "Production runs 'live' v1" in refusal and "--force" in refusal
    assert slugs(platform) == ["aide", "lead", "live"]

    done = greenroom("rm", "aide", "lead", "aide")
    assert done.stdout == "Deleted aide.\nDeleted lead.\n"
    assert "The key 'user' was limited to lead, and now reaches no agent." in done.stderr
    assert "lead (deleted)" in greenroom("keys", "ls").stdout
    assert greenroom("rm", "live", "--force", "--json").json["removed"][0]["in_production"]


def test_rm_asks_at_a_terminal_and_again_if_production_has_moved_on(platform, tmp_path):
    platform.agent("live")
    platform.promote("live")
    with PtyScreen(tmp_path, "rm", "live", env=platform.env) as screen:
        screen.sees("Production runs 'live' v1", "[y/N]")
        platform.patch("/agents/live", {"instructions": "Newer."})
        platform.promote("live")
        screen.send("y\r")
        screen.sees("Production runs 'live' v2")
        assert slugs(platform) == ["live"]
        screen.send("y\r")
        screen.sees("Deleted live.")
    assert slugs(platform) == []


def test_prune_says_what_goes_and_does_not_take_a_gap_for_a_deletion(platform, greenroom, repo):
    def apply(*flags, status=0):
        return greenroom("apply", "team", "--prune", "web", *flags, status=status)

    folder = repo.path / "team"
    for slug in ("a", "b"):
        repo.write(f"team/{slug}.yaml", "instructions: Help.\n")
    apply()
    platform.promote("b")

    (folder / "b.yaml").write_text("")
    assert "is empty" in apply("--force", status=2).stderr
    (folder / "b.yaml").unlink()
    gaps = {
        "is empty": lambda path: path.write_text("\n"),
        "is a link to nothing": lambda path: path.symlink_to("gone"),
        "is an empty folder": lambda path: path.mkdir(),
    }
    for words, make in gaps.items():
        make(gap := folder / "b.md")
        assert f"lack b, and team/b.md {words}" in apply("--force", status=2).stderr
        gap.rmdir() if gap.is_dir() else gap.unlink()

    assert "deleted, from production" in apply("--dry-run", status=1).stdout
    assert "--force" in apply(status=1).stderr
    assert slugs(platform) == ["a", "b"]
    assert "agent  b  deleted, from production" in apply("--force").stdout
    assert slugs(platform) == ["a"]
