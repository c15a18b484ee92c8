"""The console over plain HTTP, as its scripts use it."""

import re

import httpx2
from fastapi.routing import iter_route_contexts

from greenroom.server.console.routing import ConsoleRoute


class Console:
    def __init__(self, url, key=None):
        self.http = httpx2.Client(base_url=url, verify=False, timeout=120, trust_env=False)
        if key:
            assert self.post("/sign-in", key=key).json()["go"] == "/"

    def get(self, path):
        return self.http.get(path, headers={"Accept": "text/html"})

    def token(self):
        return re.search(r'name="csrf-token" content="(\w+)"', self.get("/sign-in").text)[1]

    def seen(self):
        """What a page that is loaded now would send."""
        found = re.search(r'data-seen="(\d+)"', self.get("/approvals").text)
        return found[1] if found else ""

    def post(self, path, /, **fields):
        fields = fields if "seen" in fields else fields | {"seen": self.seen()}
        return self.http.post(path, data=fields, headers={"X-CSRF-Token": self.token()})

    def confirm(self, path, /, **fields):
        """Posts what the server asks about first, and says yes."""
        digest = self.post(path, **fields).json()["confirm"]
        headers = {"X-CSRF-Token": self.token(), "X-Confirm": digest}
        return self.http.post(path, data=fields | {"seen": self.seen()}, headers=headers)


def routes(platform):
    """Each as (method, path, the scope that it asks for)."""
    return [
        (method, route.path, route.original_route.scope)
        for route in iter_route_contexts(platform.server.app.routes)
        if isinstance(route.original_route, ConsoleRoute)
        for method in route.methods
    ]
