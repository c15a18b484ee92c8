import pytest

from greenroom.policy.modes import Mode
from tests.support.model_server import call
from tests.support.sessions import calls, play, run, seen_by, task


def skill(repo, name, body, *fields):
    lines = ["---", f"name: {name}", f"description: About {name}", *fields, "---", body]
    repo.write(f".agents/skills/{name}/SKILL.md", "\n".join(lines))


async def test_preloading_and_its_skips(repo, model):
    skill(repo, "style", "Write tersely.")
    skill(repo, "manual", "SECRET", "disable-model-invocation: true")
    skill(repo, "other", "Other steps.")
    repo.agent("writer", skills="style, manual, missing")
    child = [call("Skill", name="style"), call("Skill", name="other"), call("Skill", name="manual")]
    play(model, go=[calls(task("w", "writer")), "end"], w=[*child, "ok"])
    session = await run(repo.path, trust=True)
    last = seen_by(model, "w")[-1]
    assert "Write tersely." in last.system.partition("# Preloaded skills")[2]
    assert "SECRET" not in last.raw.decode()
    again, other, manual = last.results
    assert "already preloaded" in again and "Other steps." in other and manual.startswith("Error:")
    assert session.tasks["task-1"].info.notes == (
        "skills not preloaded (unknown or not model-invocable): manual, missing",
    )


async def test_the_main_agent_preloads_the_same_way(repo, model):
    skill(repo, "style", "Write tersely.")
    repo.agent("writer", skills="style, missing", tools="ReadFile")
    play(model, go=["end"])
    session = await run(repo.path, agent="writer")
    assert "# Preloaded skills" in model.requests[0].system
    assert "not model-invocable): missing" in session.events.notices


@pytest.mark.parametrize("trust", [True, False])
async def test_grants_and_shell_blocks_need_trust(repo, model, trust):
    skill(repo, "build", "State: !`touch block; echo fresh`", "allowed-tools: Bash(touch granted)")
    repo.agent("builder", skills="build")
    play(model, go=[call("Bash", command="touch granted"), "end"])
    await run(repo.path, agent="builder", trust=trust)
    system = model.requests[0].system
    assert (repo.path / "block").exists() is (repo.path / "granted").exists() is trust
    assert ("State: fresh" in system) is trust
    assert ("stay disabled until" in system) is not trust


async def test_a_skill_never_lifts_a_ceiling(repo, model):
    skill(repo, "build", "!`touch block` !`git log --oneline`", "allowed-tools: Bash, WriteFile")
    repo.agent("reader", permissionMode="read-only")
    child = [call("Skill", name="build"), call("Bash", command="touch granted"), "ok"]
    play(model, go=[calls(task("w", "reader")), "end"], w=child)
    await run(repo.path, trust=True, mode=Mode.BYPASS)
    assert "Start the project" in seen_by(model, "w")[1].results[0]
    assert not (repo.path / "block").exists() and not (repo.path / "granted").exists()


async def test_arguments_stay_text(repo, model):
    skill(repo, "greet", 'Greet $ARGUMENTS as !`echo "[$ARGUMENTS]"`')
    hostile = "'; touch a; $(touch b) !`touch c`"
    play(model, go=[call("Skill", name="greet", arguments=hostile), "end"])
    await run(repo.path, trust=True)
    assert model.requests[1].results[0].endswith(f"Greet {hostile} as [{hostile}]")
    assert not any((repo.path / name).exists() for name in "abc")


@pytest.mark.parametrize("prompt", ["/release v2", "/release\n\nv2"])  # the second as when piped
async def test_the_user_can_invoke_a_skill_that_the_model_cannot(repo, model, prompt):
    skill(repo, "release", "Tag $ARGUMENTS.", "disable-model-invocation: true")
    model.script("ok")
    await run(repo.path, prompt)
    assert "Tag v2." in model.requests[0].user_texts[0]
    assert "Skill" not in model.requests[0].tools
