"""What `sandbox.network` lets real programs reach, and what it keeps from them."""

import shutil

import pytest

from greenroom.models.messages import UserMessage
from greenroom.policy.addresses import HostList
from greenroom.runtime.call import Call, CallWorkspace
from greenroom.runtime.served.runner import Runner
from greenroom.runtime.thread import Thread
from tests.support.certificates import private_authority
from tests.support.evals import need_sandbox
from tests.support.events import Events
from tests.support.model_server import call
from tests.support.package_index import open_index
from tests.support.parts import need
from tests.support.sandboxes import use_backend
from tests.support.served import FakeHost, Site, bundle_of


@pytest.mark.parametrize(
    ("host", "port", "held"),
    [
        ("PyPI.org.", 443, True),
        ("files.pypi.org", 443, False),
        ("a.b.example.com", 8443, True),
        ("example.com", 443, False),
        ("badexample.com", 443, False),
        ("git.test", 3000, True),
        ("git.test", 443, False),
        ("0x7f.1", 80, True),
        ("::1", 81, True),
    ],
)
def test_an_entry_holds_its_own_hosts_alone(host, port, held):
    listed = HostList(["pypi.org", "*.example.com", "git.test:3000", "127.0.0.1:80", "[::1]:81"])
    assert listed.holds(host, port) is held


async def test_real_programs_install_over_https(tmp_path, monkeypatch):
    need_sandbox()
    need("Node", shutil.which("npm"))
    authority, context = private_authority(tmp_path, "localhost")
    monkeypatch.setenv("SSL_CERT_FILE", str(authority))
    with open_index(context, "localhost") as index:
        index.pages |= {"/x/info/refs": b"1" * 40 + b"\trefs/heads/main\n", "/x/HEAD": b""}
        index.pages["/large"] = bytes(5 << 20)
        bundle = bundle_of({"sandbox": {"network": ["localhost"]}})  # so all goes by CONNECT
        async with (
            Runner(FakeHost(), allow_hosts=[index.host]) as runner,
            runner.sandbox(bundle, "prod", CallWorkspace(), Thread(print)) as sandbox,
        ):
            done = await sandbox.run(
                f"""set -e
                {index.install} && python3 -c 'import rounding; print(rounding.cents(1))' &
                export npm_config_fetch_retries=0 npm_config_audit=false
                npm install --registry {index.url} rounding >&2; wait
                node -p 'require("rounding").a'
                git ls-remote --heads {index.url}/x | cut -f2
                curl -sS {index.url}/large | wc -c"""
            )
    assert done.stdout.split() == ["100", "7", "refs/heads/main", str(5 << 20)], done.stderr


@pytest.mark.parametrize("backend", ["bubblewrap", "podman"])
async def test_it_reaches_listed_hosts_and_its_own_loopback(backend, model_server, monkeypatch):
    use_backend(backend, monkeypatch)
    get = "python3 -c 'import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read())'"
    own = (
        "from http.server import *; from threading import *; from urllib.request import *; "
        "s = HTTPServer(('127.0.0.1', 0), SimpleHTTPRequestHandler); "
        "Thread(target=s.handle_request).start(); "
        "print(urlopen(f'http://localhost:{s.server_port}/own.txt').read())"
    )
    async with Site() as listed, Site() as closed, Site() as unlisted:
        listed.redirect("/away", unlisted.url)
        model_server.script(
            call("Bash", command=f"{get} {listed.url}/direct; no_proxy= {get} {listed.url}/a?b"),
            call("Bash", command=f'python3 -c "{own}"'),
            call("Bash", command=f"{get} {closed.url}"),
            call("Bash", command=f"no_proxy= {get} {listed.url}/away"),
            call("Bash", command=f"{get} https://unlisted.invalid 2>/dev/null"),
            *(call("WebFetch", url=url) for url in (listed.url, closed.url, f"{listed.url}/away")),
            "done",
        )
        settings = {"network": [listed.host, closed.host], "setup": "echo mine > own.txt"}
        bundle, events = (
            bundle_of({"sandbox": settings}, connection=model_server.connection()),
            Events(),
        )
        async with Runner(FakeHost(), allow_hosts=[listed.host, unlisted.host]) as runner:
            await runner.run(bundle, "prod", Call([UserMessage.of("go")]), events.append)
    both, served, private, redirected, silent, *fetched = model_server.requests[-1].results
    assert (both.count("b'ok'"), "b'mine" in served, fetched[0]) == (2, True, "ok")
    assert [each.path_qs for each in listed.requests[:2]] == ["/direct", "/a?b"]
    assert "--allow-host" in private and "--allow-host" in fetched[1]
    assert f"may not reach {unlisted.host}" in redirected and "another host" in fetched[2]
    assert "may not reach unlisted.invalid" in silent
    for host in (closed.host, unlisted.host, "unlisted.invalid"):
        assert events.notices.count(f"may not reach {host}:") == 1
    assert closed.requests == unlisted.requests == []
