"""Fetching, checking out and pushing, against a real Gitea."""

import asyncio
import base64
import os
from dataclasses import replace

import pytest
from aiohttp import web

from greenroom.policy.addresses import AddressRefused
from greenroom.sandbox.repositories import cache, checkout
from greenroom.sandbox.repositories import remote as remotes
from greenroom.sandbox.repositories import tracked as tracking
from greenroom.sandbox.repositories.urls import RepositoryError
from tests.support.served import Site
from tests.support.workspaces import (
    LISTING,
    MemoryStore,
    Worker,
    access_to,
    applied,
    files_of,
    publish,
    published,
)


@pytest.fixture
async def worker(tmp_path):
    async with Worker(tmp_path / "worker") as worker:
        yield worker


@pytest.fixture(scope="module")
def app(gitea):
    """Has a pull request, and a branch that neither it nor `main` leads to. No test changes it."""
    remote = gitea.create()
    (remote.path / "AGENTS.md").symlink_to("rules.md")
    remote.git("add", "AGENTS.md")
    remote.commit({"rules.md": "Be kind.", "a": "1\n"}, "First")
    remote.git("tag", "-am", "One", "v1")
    remote.git("switch", "-qc", "other")
    remote.commit({"elsewhere": "x"})
    remote.git("switch", "-q", "--detach", "main")
    remote.git("update-ref", "refs/pull/7/head", remote.commit({"rules.md": "Obey."}, "Proposal"))
    publish(remote)
    return remote


async def test_a_checkout_has_its_own_history_and_nothing_else(gitea, app, worker, bubblewrap):
    options = {"access": access_to(gitea), "url": app.url}
    other = await worker.open(**options, ref="other")

    tracked, run = await worker.start(**options, ref="refs/pull/7/head", base="main")

    assert (await tracked.read("AGENTS.md"), await tracked.read("none")) == (b"Be kind.", None)
    assert await run("git log --format=%s; git status --short") == "Proposal\nFirst"
    assert await run("git diff --name-only main...HEAD; git fsck --no-progress") == "rules.md"
    await run(f"git cat-file -e {other.commit} && exit 1; test -z $(find . -type f -links +1)")
    login = base64.b64encode(f"x-access-token:{gitea.token}".encode())
    for file in filter(os.path.isfile, worker.folder.rglob("*")):
        assert gitea.token.encode() not in file.read_bytes() and login not in file.read_bytes()


async def test_each_kind_of_ref_is_found_by_jobs_that_start_together(gitea, app, worker):
    main = app.git("rev-parse", "main")
    options = {"access": access_to(gitea), "url": f"{app.url}.git/"}
    refs = ["", "main", "v1", "refs/tags/v1", main, main[:9]]

    opened = await asyncio.gather(*(worker.open(**options, ref=ref) for ref in refs))

    assert {each.commit for each in opened} == {main}
    for missing in ("tag", "1" * 40, "abcdef1"):
        with pytest.raises(RepositoryError, match=f"has no '{missing}'"):
            await worker.open(**options, ref=missing)
    for ref, base in (("typo", "main"), ("main", "typo")):
        with pytest.raises(RepositoryError, match=r"has no 'typo'\. Name"):
            await worker.open(**options, ref=ref, base=base)
    with pytest.raises(RepositoryError, match="has no default branch"):
        await worker.open(access=access_to(gitea), url=gitea.create().url)


async def test_the_cache_opens_nothing_that_a_jobs_credential_does_not(gitea, app, worker, home):
    token = gitea.new_token("read:repository")
    commit = (await worker.open(access=access_to(gitea, token), url=app.url)).commit
    await worker.open(access=access_to(gitea), url=app.url)
    (home / ".netrc").write_text(f"machine 127.0.0.1 login acme password {gitea.token}\n")
    gitea.revoke(token)

    for used, words in ((token, "no right to that"), ("", "needs a token")):
        with pytest.raises(RepositoryError, match=words):
            await worker.open(access=access_to(gitea, used), url=app.url, ref=commit)
    with pytest.raises(RepositoryError, match="has no"):
        await worker.open(access=access_to(gitea), url=published(gitea, {"b": ""}).url, ref=commit)


async def test_a_redirect_is_checked_and_gets_only_its_own_credential(gitea, app, worker):
    async with Site() as old, Site() as stranger:
        old.redirect("/app/info/refs", f"{app.url}/info/refs?service=git-upload-pack", 301)
        old.redirect("/away/info/refs", f"{stranger.url}/app/info/refs")
        old.redirect("/loop/info/refs", "/loop/info/refs")
        old.routes["/echo/info/refs"] = lambda request: web.Response(
            status=500, text=f"{request.headers['Authorization']} t0ken"
        )
        access = access_to(gitea, allowed=[old.host])
        assert await (await worker.open(access=access, url=f"{old.url}/app")).read("a") == b"1\n"
        with pytest.raises(AddressRefused):
            await worker.open(access=access, url=f"{old.url}/away")
        assert not stranger.requests
        with pytest.raises(RepositoryError, match="redirects over"):
            await worker.open(access=access, url=f"{old.url}/loop")

        async def credential(url):
            return "t0ken" if url.startswith(old.url) else None

        access = replace(access_to(gitea, allowed=[old.host, stranger.host]), credential=credential)
        with pytest.raises(RepositoryError):
            await worker.open(access=access, url=f"{old.url}/away")
        assert "Authorization" in old.requests[-1].headers
        assert {each.headers.get("Authorization") for each in stranger.requests} == {None}
        with pytest.raises(RepositoryError, match=r"Basic \*\*\* \*\*\*"):
            await worker.open(access=access, url=f"{old.url}/echo")


async def test_a_job_that_goes_on_waits_for_a_forge_that_is_down(gitea, app, worker, monkeypatch):
    def front(request):
        if down:
            return down.pop()(request)
        return web.Response(status=307, headers={"Location": f"{app.url}/info/refs"})

    def drop(request):
        request.transport.abort()
        return web.Response()

    monkeypatch.setattr(remotes, "_FIRST_PAUSE_S", 0)
    monkeypatch.setattr(tracking, "BRIEF_PATIENCE_S", 0)
    async with Site() as site:
        site.routes["/app/info/refs"], down = front, [lambda request: web.Response(status=503)]
        options = {"access": access_to(gitea, allowed=[site.host]), "store": MemoryStore()}
        with pytest.raises(RepositoryError, match="503"):
            await worker.open(**options, url=f"{site.url}/app")
        await (await worker.open(**options, url=f"{site.url}/app")).save()
        down += [drop, lambda request: web.Response(status=502)]
        assert await (await worker.open(**options)).read("a") == b"1\n"
    assert worker.notes == [f"{site.url}/app does not answer, so the job waits for it."]


async def test_git_connects_to_the_checked_address_through_no_proxy(
    gitea, app, worker, monkeypatch
):
    async def resolve(host, port):
        return ["127.0.0.1"]

    async def credential(url):
        return gitea.token

    async with Site() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        access = replace(access_to(gitea), resolve=resolve, credential=credential)
        tracked = await worker.open(access=access, url=app.url.replace("127.0.0.1", "git.invalid"))

    assert await tracked.read("a") == b"1\n" and not proxy.requests


async def test_the_cache_is_mended_joined_and_evicted(gitea, tmp_path, monkeypatch):
    remote = published(gitea, {"a": "0"})
    monkeypatch.setattr(cache, "_MAX_PACKS", 2)

    async def read():
        async with Worker(tmp_path) as worker:
            return await (await worker.open(access=access_to(gitea), url=remote.url)).read("a")

    for text in "123":
        remote.commit({"a": text})
        publish(remote)
        assert await read() == text.encode()
    (pack,) = tmp_path.rglob("*.pack")
    pack.unlink()
    (tmp_path / "clones/format-1/work/of-a-dead-job").mkdir()
    assert await read() == b"3"
    assert not list(tmp_path.glob("clones/*/work/*"))

    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 1)
    async with Worker(tmp_path) as worker:
        running = await worker.open(access=access_to(gitea), url=remote.url)
        await read()
        assert await running.read("a") == b"3"
    assert not list(tmp_path.rglob("*.pack"))


async def test_too_large_a_repository_is_refused(gitea, worker, monkeypatch):
    remote = published(gitea, {"a": os.urandom(200_000)})
    with monkeypatch.context() as patch, pytest.raises(RepositoryError, match="history is over"):
        patch.setattr(cache, "MAX_FETCH_BYTES", 102_400)
        await worker.open(access=access_to(gitea), url=remote.url)
    monkeypatch.setattr(checkout, "MAX_BYTES", 100_000)
    with pytest.raises(RepositoryError, match="may start with"):
        await worker.start(access=access_to(gitea), url=remote.url)


def add_submodules(remote, **urls_and_remotes):
    text = ""
    for path, (url, inner) in urls_and_remotes.items():
        text += f'[submodule "{path}"]\npath = {path}\nurl = {url}\n'
        commit = inner.git("rev-parse", "HEAD")
        remote.git("update-index", "--add", "--cacheinfo", f"160000,{commit},{path}")
    remote.commit({".gitmodules": text})
    publish(remote)


async def test_another_worker_goes_on_from_the_same_commit(gitea, worker, bubblewrap, tmp_path):
    deep, lib = published(gitea, {"d": "deep\n"}), published(gitea, {"l": "lib\n", "m": ""})
    attributes = "*.bat text eol=crlf\n*.psd filter=lfs\n"
    files = {"a": "1\n", "run.bat": "one\n", ".gitattributes": attributes, ".gitignore": "*.log"}
    remote = published(gitea, files)
    add_submodules(lib, deep=(deep.url, deep))
    add_submodules(remote, lib=(f"../{lib.name}.git", lib), far=(f"{gitea.url}/else/x", lib))
    store, setup = MemoryStore(), "touch made.log by-setup by-python.pyc"
    options = {"access": access_to(gitea), "url": remote.url, "store": store}
    tracked, run = await worker.start(setup, **options)
    await tracked.save()
    assert ["LFS" in worker.notes[0], "far is left out" in worker.notes[1]] == [True, True]
    assert await run("touch a; git status --short; git branch") == "?? by-setup\n* main"
    await tracked.save()
    assert len(store.stored) == 1
    await run(r"""git switch -qc fix; echo 2 >a; echo x >forced.log; git add -f forced.log
        git commit -qam Mine; git gc -q; echo 3 >a; git stash -q; printf 'two\r\n' >>run.bat
        echo more >>lib/deep/d; rm lib/m; git -C lib commit -qm Inner m; echo s >s; git add s""")
    changes = await tracked.changes()
    remote.git("commit", "-q", "--amend", "-m", "Rewritten")
    publish(remote)

    async with Worker(tmp_path / "other") as other:
        restored, again = await other.start(setup, **options)
        state = f"{LISTING}; git log --all --format=%H%d; git status -sb; git -C lib log -1"
        assert await again(state) == await run(state)
        assert await (await other.open(**options)).changes() == changes == await restored.changes()
        (tmp_path / "copy").mkdir()
        await restored.checkout(tmp_path / "copy")
    assert changes.paths == ("a", "forced.log", "lib/deep/d", "lib/m", "run.bat", "s")
    assert applied(changes.diff, tmp_path / "copy") == await files_of(
        run.sandbox, "made.log", "by-setup", "by-python.pyc"
    )

    await run("git rm -q --cached a; echo /a >>.git/info/exclude; git add lib; git commit -qm Bump")
    branch = await tracked.push("sub", "Rest", run.sandbox)
    assert remote.served("ls-tree", "--name-only", branch, "a", "s", "by-setup") == "s"
    assert remote.served("rev-parse", f"{branch}:lib") == await run("git -C lib rev-parse HEAD")
    assert remote.served("cat-file", "-s", f"{branch}:run.bat") == str(len("one\ntwo\n"))
    assert "submodule lib are not pushed" in worker.notes[-1]


async def test_a_push_adds_to_the_jobs_branch_and_loses_nothing(gitea, worker, bubblewrap):
    remote, store = published(gitea, {"a": "1\n", "b": "1\n"}), MemoryStore()
    options = {"access": access_to(gitea), "url": remote.url, "store": store}
    main, branch = remote.branches()["main"], "greenroom/j1"
    tracked, run = await worker.start(**options)
    assert await tracked.push("j1", "Rest", run.sandbox) == ""

    await run(f"""echo 2 >a; git commit -qam Mine; git tag v9; git branch also; echo 2 >b
        git config remote.origin.pushurl {gitea.url}/acme/else; git config push.followTags true""")
    assert await tracked.push("j1", "Rest", run.sandbox) == branch
    pushed = remote.branches()[branch]
    assert remote.served("log", "--format=%s", f"main..{branch}") == "Rest\nMine"
    assert remote.served("for-each-ref", "--format=%(objectname)").split() == [pushed, main]

    store.stored.pop()  # as if the worker had died before it could note that the push was done
    tracked, run = await worker.start(**options)
    assert await tracked.push("j1", "Again", run.sandbox) == branch
    assert remote.branches()[branch] == pushed

    remote.git("pull", "-q", "origin", branch)
    theirs = remote.commit({"c": "theirs\n"})
    remote.push(f"HEAD:{branch}")
    await run("echo 3 >b; git commit -qa --amend -m Amended")
    await tracked.push("j1", "More", run.sandbox)
    assert [remote.read(name, branch) for name in "abc"] == ["2", "3", "theirs"]
    history = remote.served("rev-list", branch).split()
    assert {theirs, pushed, await run("git rev-parse HEAD")} <= set(history)

    await run("echo ours >c")
    await tracked.save()
    await tracked.catch_up("j1")  # Work that is not pushed keeps theirs out.
    with pytest.raises(RepositoryError, match=r"conflict with the job's in c\."):
        await tracked.push("j1", "Clash", run.sandbox)
    assert remote.branches() == {branch: history[0], "main": main}


async def test_a_persons_file_that_git_ignores_outlasts_a_follow_up(gitea, worker, bubblewrap):
    remote, branch = published(gitea, {".gitignore": "*.log"}), "greenroom/j3"
    tracked, run = await worker.start(access=access_to(gitea), url=remote.url)
    await run("touch a")
    await tracked.push("j3", "First", run.sandbox)
    remote.git("pull", "-q", "origin", branch)
    remote.commit({"kept.log": "x", "b": "x"})
    remote.push(f"HEAD:{branch}")

    await tracked.catch_up("j3")

    await run("cp b c")
    await tracked.push("j3", "Second", run.sandbox)
    assert [remote.read(name, branch) for name in ("kept.log", "b", "c")] == ["x"] * 3


async def test_a_push_that_was_refused_can_be_made_later(gitea, worker):
    remote, store = published(gitea, {"a": "1\n"}), MemoryStore()
    reader = access_to(gitea, gitea.new_token("read:repository"))
    tracked = await worker.open(access=reader, url=remote.url, store=store, files={"new": "given"})
    with pytest.raises(RepositoryError, match=r"Cannot push to .* no right"):
        await tracked.push("j2", "Work", None)

    tracked = await worker.open(access=access_to(gitea), store=store)

    assert remote.read("new", await tracked.push("j2", "Work", None)) == "given"
