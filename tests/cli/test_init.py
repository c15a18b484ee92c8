import json
import os

import pytest

from greenroom.session.onboarding.offers import rank_models, suggest_aliases


def written(repo):
    return json.loads(repo.read(".agents/settings.json"))


@pytest.fixture
def provider(model, monkeypatch):
    monkeypatch.delenv("GREENROOM_MODEL")
    model.models = ["text-embedding-3", "gpt-4.1", "gpt-5-mini", "gpt-5"]
    return model


def test_the_model_and_aliases_come_from_the_providers_list(repo, greenroom, provider):
    greenroom("init")
    large, small = "openai/gpt-5", "openai/gpt-5-mini"
    aliases = {"opus": large, "sonnet": large, "haiku": small}
    assert written(repo) == {"model": large, "modelAliases": aliases}
    repo.agent("quick", model="haiku")
    provider.script("done")
    greenroom("code", "--agent", "quick", "-p", "hi")
    assert provider.requests[-1].model == "gpt-5-mini"


def test_at_a_terminal_it_asks_until_the_answer_is_a_model(repo, greenroom, provider):
    keyboard, terminal = os.openpty()
    with open(keyboard, "wb", buffering=0) as typed, open(terminal) as stdin:
        typed.write(b"9\n2\n")
        assert "Type a number from 1 to 3" in greenroom("init", stdin=stdin).stdout
    assert written(repo)["model"] == "openai/gpt-4.1"


def test_claude_codes_files_are_adopted_and_losses_reported(repo, greenroom):
    repo.write(".claude/agents/a.md", "---\ndescription: d\ntools: WebSearch\nmodel: opus\n---\n")
    repo.write(".claude/agents/guarded.md", "---\nhooks:\n  Stop: x\n---\n")
    repo.write(".claude/skills/style/SKILL.md", "---\ndescription: d\n---\nStyle.")
    repo.write(".claude/commands/ship.md", "Ship.")
    repo.write("CLAUDE.md", "Use tabs.\n@docs/more.md\n")
    done, lost = greenroom("init").stdout.split("Will not carry over:")
    assert "AGENTS.md links to CLAUDE.md" in done
    for loss in ("WebSearch", "model opus", "guarded.md:2", ".claude/commands", "@ imports"):
        assert loss in lost
    assert "1 agent and 1 skill." in lost
    assert "No model yet" in lost
    assert repo.read("AGENTS.md") == repo.read("CLAUDE.md")
    repo.commit()
    greenroom("init")
    assert repo.git("status", "--porcelain") == ""


def test_nothing_that_exists_is_replaced_or_newly_trusted(repo, greenroom, provider):
    repo.settings(model="openai/mine", modelAliases={"opus": "openai/big"}, worktreeSetup="make")
    repo.write("AGENTS.md", "ours")
    repo.write("CLAUDE.md", "theirs")
    report = greenroom("init", "-m", "openai/gpt-5").stdout
    settings = written(repo)
    assert (settings["model"], settings["modelAliases"]["opus"]) == ("openai/mine", "openai/big")
    assert repo.read("AGENTS.md") == "ours"
    assert "merge them by hand" in report
    assert "worktreeSetup (make)" in report.partition("Needs your trust")[2]


def test_a_model_that_no_connection_serves_changes_nothing(repo, greenroom):
    assert "no connection serves" in greenroom("init", "-m", "lab/x", status=2).stderr
    assert not (repo.path / ".agents").exists()


def test_a_model_in_the_environment_counts(greenroom):
    assert "No model yet" not in greenroom("init", env={"GREENROOM_MODEL": "mock"}).stdout


def test_each_alias_takes_the_newest_of_its_family():
    names = ["claude-3-haiku-20240307", "claude-haiku-4-5", "claude-opus-4-1", "claude-sonnet-4-5"]
    offered = [f"anthropic/{name}" for name in rank_models([*names, "claude-sonnet-4-20250514"])]
    assert offered[0] == "anthropic/claude-sonnet-4-5"
    aliases = suggest_aliases(offered[0], offered)
    assert sorted(aliases.values()) == [f"anthropic/{name}" for name in names[1:]]
