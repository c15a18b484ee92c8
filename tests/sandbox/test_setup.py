"""`greenroom doctor` and `greenroom sandbox install`."""

import errno
import hashlib
import io
import platform
import subprocess
import tarfile

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from greenroom.sandbox import node
from greenroom.sandbox.backends import chosen_backend, diagnose, open_sandbox
from greenroom.sandbox.bubblewrap import explain
from greenroom.sandbox.errors import SandboxError, SandboxUnavailable
from greenroom.sandbox.sandbox import Sandbox
from tests.support.parts import PARTS, need


def checks(done):
    return {check["topic"]: check for check in done.json["checks"]}


def test_doctor_names_the_back_end_and_its_limits(backend, greenroom, model):
    done = greenroom("doctor", "-o", "json", env={"GREENROOM_SANDBOX_LIMITS": "memory_mb=300"})
    found = checks(done)
    assert [found[topic]["status"] for topic in ("git", "model", "project")] == ["ok"] * 3
    assert found["sandbox"]["summary"] == backend
    limits = dict(line.split(": ", 1) for line in found["sandbox"]["details"])
    assert list(limits) == ["memory", "cpu", "processes", "disk", "workspace", "output"]
    assert limits["memory"].startswith("300 MiB")
    assert "pytest missing" not in found["inside it"]["summary"]
    assert not model.requests


def test_doctor_gives_its_advice_in_full(broken_bubblewrap, greenroom):
    shown = greenroom("doctor").stdout
    assert "OLLAMA_HOST" in shown
    assert "`greenroom sandbox install`" in shown


@pytest.mark.parametrize(
    ("said", "fix"),
    [
        ("loopback: Failed RTM_NEWADDR: Operation not permitted", "sudo apparmor_parser -r"),
        ("setting up uid map: Permission denied", "sudo apparmor_parser -r"),
        ("Unknown option --size", "version 0.7 or later, as Ubuntu 24.04"),
        ("No permissions to create a new namespace", "kernel.unprivileged_userns_clone=1"),
        ("No permissions to creating new namespace", "kernel.unprivileged_userns_clone=1"),
        ("Creating new namespace failed: nesting depth", "user.max_user_namespaces="),
    ],
)
async def test_each_refusal_of_bubblewrap_gets_its_own_fix(broken_bubblewrap, tmp_path, said, fix):
    (tmp_path / "bwrap").write_text(f"#!/bin/sh\necho 'bwrap: {said}' >&2; exit 1\n")
    with pytest.raises(SandboxUnavailable) as refusal:
        await open_sandbox()
    assert said in str(refusal.value) and fix in str(refusal.value)
    assert ("AppArmor" in str(refusal.value)) == ("apparmor" in fix)


def test_the_apparmor_profile_is_for_the_bubblewrap_in_use(tmp_path):
    refusal = OSError(errno.EPIPE, "bwrap: setting up uid map: Permission denied")
    assert "extra-profiles/bwrap-userns-restrict" in explain("/usr/bin/bwrap", refusal)
    own = tmp_path / "it's mine" / "bwrap"
    [line] = [line for line in explain(str(own), refusal).splitlines() if "sudo tee" in line]
    printed = subprocess.check_output(["sh", "-c", line.partition("|")[0]], text=True)
    rule = f'profile greenroom-bwrap "{own}" flags=(unconfined) {{ userns, }}'
    assert printed == f"abi <abi/4.0>,\n{rule}\n"


async def test_a_sandbox_that_runs_no_command_is_reported(bubblewrap, monkeypatch):
    start = Sandbox.start

    async def end_first(box, *args, **options):
        await box.aclose("it crashed")
        return await start(box, *args, **options)

    monkeypatch.setattr(Sandbox, "start", end_first)
    with pytest.raises(SandboxUnavailable, match=r"runs no command.*it crashed"):
        await diagnose()


def test_doctor_fails_on_a_bad_setting(greenroom):
    done = greenroom("doctor", "-o", "json", env={"GREENROOM_SANDBOX": "none"}, status=1)
    assert "bubblewrap, docker or podman" in checks(done)["sandbox"]["summary"]


async def test_installed_node_runs_tests_in_the_sandbox(bubblewrap, greenroom, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(PARTS / "data"))
    need("node", node.folder().is_dir() or node.is_recent(await node._version(node.SYSTEM_PATH)))
    assert "already there" in greenroom("sandbox", "install").stdout
    files = {"a.test.js": "require('node:test')('adds', () => {})\n"}
    async with await open_sandbox(files) as box:
        done = await box.run("node --version && npm --version && node --test")
    assert done.exit_code == 0, done.stderr
    assert node.is_recent(done.stdout)


@pytest.mark.parametrize("backend", ["podman"], indirect=True)
async def test_an_image_that_is_there_is_not_built_again(backend):
    assert "already there" in await chosen_backend().install()


async def test_node_comes_from_a_release_whose_checksum_matches(tmp_path, monkeypatch):
    name = f"node-v22.1.0-linux-{node._MACHINES[platform.machine()]}"
    program, packed = b"#!/bin/sh\necho v22.1.0\n", io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        entry = tarfile.TarInfo(f"{name}/bin/node")
        entry.size, entry.mode = len(program), 0o755
        archive.addfile(entry, io.BytesIO(program))
    sums = f"{hashlib.sha256(packed.getvalue()).hexdigest()}  {name}.tar.gz\n"
    served = {"SHASUMS256.txt": sums.encode(), f"{name}.tar.gz": b"damaged"}

    async def answer(request):
        return web.Response(body=served[request.path.removeprefix("/latest-v22.x/")])

    monkeypatch.setattr(node, "SYSTEM_PATH", str(tmp_path))
    async with RawTestServer(answer) as mirror:
        monkeypatch.setenv("NODEJS_ORG_MIRROR", str(mirror.make_url("/")))
        with pytest.raises(SandboxError, match="checksum"):
            await node.install()
        assert not list(node.folder().parent.iterdir())
        served[f"{name}.tar.gz"] = packed.getvalue()
        assert "Installed Node v22.1.0" in await node.install()
    assert (node.folder() / "bin/node").read_bytes() == program
