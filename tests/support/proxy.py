"""Two replicas on PostgreSQL behind HAProxy, which ends TLS and gives each request to the next."""

import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from functools import partial

from tests.support.certificates import private_authority
from tests.support.parts import need
from tests.support.platform import PlatformServer

_SETTINGS = """
global
    nbthread 1
    maxconn 200
defaults
    mode http
    timeout connect 60s
    timeout client 180s
    timeout server 180s
listen console
    bind fd@{socket} ssl crt {certificate} alpn h2,http/1.1
    balance roundrobin
    option forwardfor
    option abortonclose
    http-request set-header X-Forwarded-Proto https
    http-response set-header X-Replica %s
"""


@contextmanager
def tls_proxy(folder, *urls):
    """Yields its address. The authority of its certificate is in the folder's `authority.pem`."""
    program = shutil.which("haproxy", path=f"{os.environ['PATH']}:/usr/sbin")
    need("HAProxy", program)
    private_authority(folder, "localhost")
    with socket.create_server(("127.0.0.1", 0)) as listening:
        settings = _SETTINGS.format(socket=listening.fileno(), certificate=folder / "server.pem")
        for number, url in enumerate(urls):
            settings += f"    server {number} {url.removeprefix('http://')}\n"
        (folder / "haproxy.cfg").write_text(settings)
        command = [program, "-db", "-f", folder / "haproxy.cfg"]
        process = subprocess.Popen(command, pass_fds=[listening.fileno()])
        url = f"https://127.0.0.1:{listening.getsockname()[1]}"
    try:
        yield url
    finally:
        process.kill()
        process.wait()


@contextmanager
def behind_proxy(folder, database_url, **config):
    """Yields the first replica, with the proxy's address as its `url`, and both as `replicas`."""
    start = partial(PlatformServer, folder / "data", database_url=database_url, **config)
    with ExitStack() as stack:
        first = stack.enter_context(start())
        # A process has one worker, so the second replica only serves.
        second = stack.enter_context(start(token=first.token, works=False))
        url = stack.enter_context(tls_proxy(folder, first.url, second.url))
        first.url, first.replicas = url, [first, second]
        first.env |= {"GREENROOM_URL": url, "SSL_CERT_FILE": str(folder / "authority.pem")}
        first.http.event_hooks["request"] = [partial(_catch_up, first.replicas)]
        yield first


def _catch_up(replicas, request):
    """The API may lag half a second behind another replica, and tests set their scenes with it."""
    for replica in replicas:
        replica.core.cache.clear()
