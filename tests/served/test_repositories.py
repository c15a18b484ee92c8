"""A run's workspace from its set-up to its push, on a bare runner."""

import pytest

from greenroom.agents.problems import SpecError
from greenroom.agents.spec.advice import bundle_warnings
from greenroom.errors import ConfigError
from greenroom.models.messages import UserMessage
from greenroom.runtime.call import Attachment, Call, CallWorkspace, Durability, Repo
from greenroom.runtime.sandboxes import setup
from greenroom.runtime.sandboxes.repository import check_repo
from greenroom.runtime.served.runner import Runner
from tests.support.evals import need_sandbox
from tests.support.events import Events
from tests.support.model_server import call
from tests.support.served import FakeHost, bundle_of
from tests.support.workspaces import MemoryStore, published

APP = "https://git.example.com/acme/app"


def bash(command):
    return call("Bash", command=command)


@pytest.fixture
def work(model_server, tmp_path):
    """Each run has a runner of its own, as after a worker's death, and all share one cache."""
    need_sandbox()

    async def work(
        settings, *turns, env="prod", token="", hear=None, spec=None, sent=(), **workspace
    ):
        model_server.script(*turns)
        spec = {"sandbox": settings, **(spec or {})}
        bundle, work.events = bundle_of(spec, connection=model_server.connection()), Events()
        vault = FakeHost(secrets={"forge": token})
        asked = Call(
            [UserMessage.of("Do it.")],
            files=sent,
            workspace=CallWorkspace(**workspace),
            durability=Durability(no_mail),
        )
        async with Runner(vault, allow_hosts=["127.0.0.1"], cache=tmp_path) as runner:
            return await runner.run(bundle, env, asked, hear or work.events.append)

    async def no_mail():
        return []

    return work


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"sandbox": {"push": True}}, "sandbox.push: needs `repos`"),
        ({"sandbox": {"repos": [APP], "credential": "abc"}}, "takes only secret://name"),
        ({"sandbox": {"repos": ["git@example.com:acme/app"]}}, "Write it like https://"),
        ({"sandbox": {"network": ["https://pypi.org"]}}, "no scheme or path"),
        ({"sandbox": {"network": ["*"]}}, "no scheme or path"),
        ({"tests": [{"input": "x", "workspace": {"repo": APP}}]}, "not among"),
        ({"tests": [{"input": "x", "workspace": {"ref": "main"}}]}, "no default repository"),
    ],
)
def test_a_bad_setting_is_refused(spec, message):
    with pytest.raises(SpecError, match=message):
        bundle_of(spec)


def test_a_request_names_a_listed_repository_or_gets_the_default():
    bundle = bundle_of({"sandbox": {"repos": [APP, "https://git.example.com/team/*"]}})
    assert (check_repo(bundle, Repo()), check_repo(bundle, Repo(), has_files=True)) == (APP, "")
    assert check_repo(bundle, Repo(url := "https://git.example.com/team/x")) == url
    for agent, repo in [(bundle, Repo(f"{APP}2")), (bundle, Repo(base="--upload-pack=x"))]:
        with pytest.raises(ConfigError):
            check_repo(agent, repo)
    with pytest.raises(ConfigError, match="need a repository"):
        check_repo(bundle_of({}), Repo(ref="main"))


def test_a_subagents_own_settings_are_named_as_unused():
    helper = {"sandbox": {"setup": "make", "network": ["pypi.org"]}}
    spec = {"sandbox": {"network": ["pypi.org"]}, "sub_agents": ["helper"]}
    said = bundle_warnings(bundle_of(spec, agents={"helper": helper}), "prod")
    assert any("'helper', that agent's `setup` are not used" in text for text in said)


async def test_a_failed_setup_ends_the_run_with_its_output(work, model_server):
    answer = await work({"setup": "echo no such package >&2\nfalse\necho later"})
    assert (answer.status, answer.failure, model_server.requests) == ("error", None, [])
    assert answer.reason.endswith("exited with 1:\nno such package")


async def test_a_result_of_setup_is_shared_only_while_its_inputs_stand(work, tmp_path, monkeypatch):
    settings = {"setup": "rm gone; mv old new; date +%s%N > ~/stamp; sleep 100 &"}
    files = {"gone": "", "old/a": "1"}

    async def stamp(settings=settings, env="prod", files=files):
        look = bash("echo $(cat ~/stamp; find . -type f; pgrep -c sleep)")
        answer = await work(settings, look, "done", env=env, files=files)
        stamp, *rest = answer.added[1].text.split()
        assert rest == ["./new/a", "0"]
        return stamp

    first = await stamp()
    assert await stamp() == first
    others = [await stamp(env="stage"), await stamp(files=files | {"old/a": "2"})]
    [size] = {path.stat().st_size for path in (tmp_path / "setups").iterdir()}
    monkeypatch.setattr(setup, "MOST_KEPT_BYTES", 2 * size)
    others.append(await stamp(settings | {"network": ["pypi.org"]}))
    assert len({first, *others}) == 4
    assert len(list((tmp_path / "setups").iterdir())) == 2


async def test_a_job_goes_on_from_its_saves_and_only_production_pushes(work, gitea, model_server):
    remote = published(gitea, {"a.txt": "a\n", "lock": "1\n", ".gitignore": "deps\n"})
    settings = {"repos": [remote.url], "credential": "secret://forge", "push": True}
    settings["setup"] = "echo lib > deps; echo 2 > lock; touch egg-info"
    job = {"store": (store := MemoryStore()), "job": "job_1", "token": gitea.token}
    saves, events = [], Events()

    def hear(event):
        events.append(event)
        if event.type in ("tool_started", "tool_finished"):
            saves.append(len(store.stored))

    answer = await work(settings, bash("echo b >> a.txt"), "done", env="stage", hear=hear, **job)
    assert saves == [1, 2]
    assert (answer.changes.paths, answer.changes.branch) == (("a.txt",), "")
    assert "would be pushed to the branch greenroom/job_1" in events.notices

    asks = {"permissions": {"ask": ["Bash(deploy)"]}}
    answer = await work(settings, bash("cat a.txt deps"), bash("deploy"), spec=asks, **job)
    assert model_server.requests[-1].results[0].split() == ["a", "b", "lib"]
    assert (answer.needs_approval, answer.changes.paths) == (True, ("a.txt",))

    del settings["setup"]  # and so no sandbox starts
    answer = await work(settings, "done", **job | {"token": gitea.new_token("read:repository")})
    assert (answer.status, answer.changes.paths) == ("error", ("a.txt",))
    assert "push" in answer.reason and list(remote.branches()) == ["main"]

    answer = await work(settings, "done", **job)
    assert answer.changes.branch == "greenroom/job_1"
    assert remote.served("diff", "--name-only", "main", "greenroom/job_1") == "a.txt"
    assert "pushed to a branch for you" in model_server.requests[-1].system

    remote.git("pull", "-q", "origin", branch := answer.changes.branch)
    theirs = remote.commit({"a.txt": "a\nb\nby a person\n"})
    remote.push(f"HEAD:{branch}")
    answer = await work(settings, bash("sed -i 's/person/job/' a.txt"), "done", **job)
    assert (answer.reason, remote.read("a.txt", branch)) == ("", "a\nb\nby a job")
    assert remote.served("log", "-1", "--format=%P", branch) == theirs

    await work(settings, "done", token=gitea.token)
    assert "neither kept nor pushed" in model_server.requests[-1].system


async def test_a_call_is_saved_only_when_it_waits(work, model_server):
    store, asks = MemoryStore(), {"permissions": {"ask": ["Bash(deploy)"]}}
    answer = await work(True, bash("echo 1 > a"), "done", store=store)
    assert (store.stored, answer.changes) == ([], None)
    assert "need approval" not in model_server.requests[-1].system
    answer = await work(True, bash("echo 2 > a"), bash("deploy"), store=store, spec=asks)
    assert (len(store.stored), answer.changes.paths) == (1, ("a",))
    answer = await work(True, bash("cat a"), "done", store=store, job="job_1")
    assert (model_server.requests[-1].last.strip(), answer.changes.paths) == ("2", ("a",))


async def test_a_callers_attachment_is_kept_and_is_no_change(work, gitea, model_server):
    settings = {"repos": [published(gitea, {"a": ""}).url], "credential": "secret://forge"}
    kept = {"store": MemoryStore(), "token": gitea.token}
    sent, asks = [Attachment("note.txt", "text/plain", "aGk=")], {"permissions": {"ask": ["Bash"]}}
    await work(settings, bash("deploy"), spec=asks, sent=sent, **kept)
    path = model_server.requests[-1].last.rpartition(" ")[2]

    answer = await work(settings, call("ReadFile", path=path), "done", job="job_1", **kept)

    assert model_server.requests[-1].last.endswith("hi") and answer.changes.paths == ()


async def test_a_workspace_past_its_limit_ends_the_job_and_keeps_its_saves(
    work, tmp_path, monkeypatch
):
    monkeypatch.setenv("GREENROOM_SANDBOX_LIMITS", "workspace_mb=8,disk_mb=1")
    (abandoned := tmp_path / "workspaces" / "of-a-dead-worker" / "tmp").mkdir(parents=True)
    fits = bash("echo 1 > a; head -c 3M /dev/zero > /tmp/fits && echo on disk")
    grows = bash("mkdir -m 300 hid; for n in 1 2; do head -c 4M /dev/zero > hid/$n; done; sleep 99")
    answer = await work(True, fits, grows, store=MemoryStore(), job="job_1")
    assert "on disk" in answer.added[1].text
    assert (answer.status, answer.changes.paths) == ("error", ("a",))
    assert answer.reason == "The sandbox was ended: the workspace grew past its limit of 8 MiB."
    assert list(abandoned.parents[1].iterdir()) == []
