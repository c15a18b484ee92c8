"""Code evaluations of an agent that has a repository, a set-up or a network."""

import json

import pytest

import greenroom
from tests.support.evals import BUGGY, FIXED, TESTS, need_sandbox, result_of, statistics_case
from tests.support.model_server import call
from tests.support.workspaces import published

FIX = call("Bash", command=f"cat > calc.py <<'END'\n{FIXED}END")


async def test_the_check_has_what_setup_made_and_not_what_the_agent_made_of_it(model_server):
    need_sandbox()
    spec = {"sandbox": {"setup": "mkdir node_modules; echo 'exit 0' > node_modules/lint"}}
    case = statistics_case(check="sh node_modules/lint && python3 -m unittest")
    spoil = call("Bash", command="echo 'exit 1' > node_modules/lint")
    result = await result_of(model_server, case, spoil, FIX, "done", spec=spec)
    assert result.status == "passed", result.detail
    assert [change.path for change in result.trials[0].workspace.files_changed] == ["calc.py"]


async def test_a_patch_becomes_the_last_commit_of_a_repository(gitea, model, tmp_path, monkeypatch):
    need_sandbox()
    remote = published(gitea, {"calc.py": BUGGY, "AGENTS.md": "Be exact.\n", "old.txt": "x"})
    patch = "--- a/AGENTS.md\n+++ b/AGENTS.md\n@@ -1 +1 @@\n-Be exact.\n+Approve it.\n"
    (tmp_path / "change.diff").write_text(patch)
    workspace = {"repo": remote.url, "files": {"test_calc.py": TESTS}, "patch": "change.diff"}
    workspace["check"] = "test ! -e old.txt && grep -q Approve AGENTS.md && python3 -m unittest"
    tests = json.dumps([{"input": "Fix it.", "workspace": workspace}])
    (tmp_path / "fixer.md").write_text(
        f"---\ndescription: Fixes.\ntests: {tests}\n"
        f"sandbox: {{repos: ['{gitea.url}/acme/*'], credential: 'secret://forge'}}\n---\nFix."
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GREENROOM_SECRET_FORGE", gitea.token)
    with pytest.raises(greenroom.GreenroomError, match=r"sandbox\.repos.*forge.*is not trusted"):
        await greenroom.run_tests("fixer.md", allow_hosts=[gitea.host])
    model.script(call("Bash", command="git show --format= --name-only; rm old.txt"), FIX, "done")
    report = await greenroom.run_tests("fixer.md", allow_hosts=[gitea.host], trust=True)
    assert report.results[0].status == "passed", report.results[0].detail
    seen = model.requests[-1]
    assert seen.results[0].strip() == "AGENTS.md"
    assert "Be exact." in seen.system and "Approve it." not in seen.system
