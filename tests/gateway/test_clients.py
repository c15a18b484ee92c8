"""A framework and two coding CLIs, as they come, with a deployed agent as their model."""

import json
import subprocess
from pathlib import Path

import pytest
from pydantic import BaseModel

from greenroom.runtime.harness import install
from greenroom.runtime.harness.cli import INSTALLED
from greenroom.runtime.harness.clis import CLIS
from tests.support.harnesses import use_harnesses
from tests.support.model_server import call

PATCH = "*** Begin Patch\n*** Update File: note.txt\n@@\n-draft\n+final\n*** End Patch"


class Total(BaseModel):
    total: int


@pytest.mark.parametrize("vendor", ["openai", "anthropic"])
async def test_pydantic_ai_with_its_defaults(platform, faq, model_server, monkeypatch, vendor):
    from pydantic_ai import Agent

    base = platform.gateway("faq") + "/v1" * (vendor == "openai")
    monkeypatch.setenv(f"{vendor.upper()}_BASE_URL", base)
    monkeypatch.setenv(f"{vendor.upper()}_API_KEY", platform.key("invoke").token)

    def price(item: str) -> int:
        return 6

    async with Agent(f"{vendor}:faq", instructions="In euros.", tools=[price]) as agent:
        model_server.script(call("calculator", expression="3+4"), call("price", item="tea"), "42.")
        first = await agent.run("Seven teas?")
        assert (first.output, model_server.requests[-1].results) == ("42.", ["7", "6"])
        model_server.script(call("price", item="tea"), "Still 42.", call("final_result", total=42))
        async with agent.run_stream("Sure?", message_history=first.all_messages()) as second:
            assert await second.get_output() == "Still 42."
        assert (await agent.run("In all?", output_type=Total)).output == Total(total=42)
    platform.run(platform.core.meter.flush())
    channel = "responses" if vendor == "openai" else "messages"
    assert {run["channel"] for run in platform.get("/runs")} == {channel}


@pytest.fixture
def edit(tmp_path, monkeypatch, faq):
    """Has a real CLI work on a note. Returns what it printed, and the note."""

    def run(id, *arguments, **env):
        use_harnesses(monkeypatch, id)
        pattern = Path(CLIS[id].program).relative_to(f"{INSTALLED}/{id}")
        program = next(install.folder(CLIS[id]).glob(str(pattern)))
        for folder in ("home", "work", "tmp"):
            (tmp_path / folder).mkdir(exist_ok=True)
        (note := tmp_path / "work/note.txt").write_text("draft\n")
        env |= {"HOME": tmp_path / "home", "TMPDIR": tmp_path / "tmp", "PATH": "/usr/bin:/bin"}
        done = subprocess.run(
            [program, *arguments],
            input="Finish the note.",
            cwd=note.parent,
            env=env,
            text=True,
            capture_output=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip(), note.read_text()

    return run


@pytest.mark.parametrize("model", ["faq", None])
def test_codex_edits_a_file(platform, model_server, edit, model):
    """For its own default model it sends a free-text tool in a namespace, among its input."""
    editing = call("exec", input=f"text(await tools.apply_patch({json.dumps(PATCH)}))")
    if model:
        editing = call("exec_command", cmd=f"apply_patch <<'END'\n{PATCH}\nEND")
    model_server.script(call("calculator", expression="6*7"), editing, "Finished.")
    url = f"{platform.gateway('faq')}/v1"
    settings = [
        "model_provider=greenroom",
        f'model_providers.greenroom={{name="Greenroom",base_url="{url}",env_key="GREENROOM_TOKEN"}}',
        "analytics.enabled=false",
        "features.plugins=false",
        *[f"model={model}"] * bool(model),
    ]
    flags = ["--skip-git-repo-check", "--sandbox=workspace-write", *(f"-c{s}" for s in settings)]
    said = edit("codex", "exec", *flags, "-", GREENROOM_TOKEN=platform.key("invoke").token)
    assert said == ("Finished.", "final\n"), model_server.requests[-1].results
    assert model_server.requests[-1].results[0] == "42"


def test_claude_code_edits_a_file(platform, model_server, edit, tmp_path):
    note = str(tmp_path / "work/note.txt")
    model_server.script(
        call("calculator", expression="6*7"),
        call("Read", file_path=note),
        call("Edit", file_path=note, old_string="draft", new_string="final"),
        "Finished.",
    )
    said = edit(
        *("claude-code", "--print", "--permission-mode=acceptEdits"),
        ANTHROPIC_BASE_URL=platform.gateway("faq"),
        ANTHROPIC_API_KEY=platform.key("invoke").token,
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
    )
    assert said == ("Finished.", "final\n")
    first, *_, last = model_server.requests
    assert (last.results[0], last.system) == ("42", first.system)
    assert "billing-header" not in last.system
