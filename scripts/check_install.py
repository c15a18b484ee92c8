"""Run by `check-package.sh` in a fresh install: the server, its console and its data files."""

import http.cookiejar
import json
import re
import subprocess
import urllib.request
from importlib.resources import files
from urllib.parse import urlencode

browser = urllib.request.build_opener(
    urllib.request.HTTPCookieProcessor(http.cookiejar.CookieJar())
)


def fetch(url, form=None, headers=None):
    request = urllib.request.Request(url, form and urlencode(form).encode(), headers or {})
    with browser.open(request, timeout=60) as answer:
        return answer.read().decode()


with subprocess.Popen(["greenroom", "serve", "--port", "0", "--json"], stdout=subprocess.PIPE) as p:
    try:
        started = json.loads(p.stdout.readline())
        origin, key = started["url"], started["admin_key"]
        (token,) = re.findall(r'"csrf-token" content="(.+?)"', fetch(f"{origin}/sign-in"))
        fetch(f"{origin}/sign-in", {"key": key}, {"X-CSRF-Token": token})
        home = fetch(f"{origin}/")
        assert "policy-qa" in home, "the console offers no example"
        assets = re.findall(r'"(/static/[^"]+)"', home)
        assert assets and all(fetch(origin + asset) for asset in assets)
        subprocess.run(["greenroom", "login", origin], input=key.encode(), check=True)
        subprocess.run(["greenroom", "apply", "-f", "brief.yaml", "--ship"], check=True)
        subprocess.run(["greenroom", "chat", "brief", "hello", "--prod"], check=True)
    finally:
        p.terminate()
for name in ("sandbox/Containerfile", "tui/app.tcss", "py.typed"):
    assert files("greenroom").joinpath(name).is_file(), name
