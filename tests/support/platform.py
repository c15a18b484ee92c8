"""A real Greenroom server in a thread of the test's process, and a small client for it.

def test_it_answers(platform, model_server):
    platform.connect(model_server)
    platform.staged("faq", llm={"connection": "main"})
    assert platform.chat("faq", "Hello")["reply"] == ...
    platform.key("user").post("/agents/faq/deploy", {"env": "prod"}, status=403)
"""

import asyncio
import secrets
import threading
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partialmethod
from unittest.mock import patch

import httpx2
import sqlalchemy as sa

from greenroom.platform.config import Config
from greenroom.platform.identity.keys import authenticate
from greenroom.platform.storage import tables
from greenroom.platform.storage.types import now
from greenroom.server import serving
from greenroom.server.app import create_app
from tests.support.quick import starts

_IN_BACKGROUND = ContextVar("in_background", default=False)
_idle_apps = []


def _app_for(platform):
    """Takes the app of a server that has stopped, as preparing its routes is slow."""
    try:
        app = _idle_apps.pop()
    except IndexError:
        return create_app(platform)
    app.state.platform = platform
    return app


serving.create_app = _app_for


class Api:
    """Paths are under /api. A call asserts its status, 200 unless told, and returns the JSON."""

    def __init__(self, url, token, http):
        self.url, self.token, self.http = url, token, http
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.env = {"GREENROOM_URL": url, "GREENROOM_TOKEN": token or ""}  # for the command

    def request(self, method, path, body=None, *, headers=None, **options):
        """The whole response, whatever its status."""
        headers = {**self.headers, **(headers or {})}
        url = f"{self.url}/api{path}"
        return self.http.request(method, url, json=body, headers=headers, **options)

    def call(self, method, path, body=None, *, status=200, **options):
        response = self.request(method, path, body, **options)
        assert response.status_code == status, f"{response.status_code}: {response.text}"
        return response.json()

    get = partialmethod(call, "GET")
    post = partialmethod(call, "POST")
    put = partialmethod(call, "PUT")
    patch = partialmethod(call, "PATCH")
    delete = partialmethod(call, "DELETE")

    def with_token(self, token):
        return Api(self.url, token, self.http)

    def key(self, scope, **fields):
        """A client with a new key."""
        created = self.post("/keys", {"name": scope, "scopes": [scope], **fields})
        return self.with_token(created["key"])

    def connect(self, model_server, name="main", wire="chat", **fields):
        """Puts the scripted model into the catalog."""
        scripted = model_server.connection(wire)
        entry = {"name": name, "protocol": scripted.protocol, "base_url": scripted.base_url}
        entry |= {"api_key": scripted.api_key, "model_name": scripted.model, "wire": wire}
        return self.post("/catalog/llm", entry | fields)

    def agent(self, slug, **spec):
        return self.post("/agents", {"name": slug, "slug": slug, "spec": spec})

    def deploy(self, slug, env="stage", *, status=200, **fields):
        return self.post(f"/agents/{slug}/deploy", {"env": env, **fields}, status=status)

    def staged(self, slug, **spec):
        self.agent(slug, **spec)
        return self.deploy(slug)

    def chat(self, slug, message, env="stage", *, status=200):
        return self.post(f"/agents/{slug}/chat", {"message": message, "env": env}, status=status)

    def gateway(self, slug=None, env="stage"):
        """An agent's address or, with no slug, that of the server's own `/v1`."""
        return f"{self.url}/{'gw' if env == 'prod' else 'gw-stage'}/{slug}" if slug else self.url

    def openai(self, slug=None, env="stage"):
        """The official client, with no retries."""
        from openai import OpenAI

        url = f"{self.gateway(slug, env)}/v1"
        return OpenAI(base_url=url, api_key=self.token, max_retries=0, http_client=self.http)


class PlatformServer(Api):
    """A context manager, and the admin's client. Two on one `data_dir` are replicas."""

    def __init__(self, data_dir, *, token=None, **config):
        starts("a server")
        self.config = Config(data_dir=data_dir, **{"allow_hosts": ("127.0.0.1",), **config})
        self._token = token or self.config.admin_token

    def __enter__(self):
        started = Future()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve(started)])
        self._thread.start()
        self.server, self._loop = started.result()
        self.core = self.server.platform
        # With no TLS to set up, a client is made in a millisecond.
        http = httpx2.Client(verify=False, timeout=120, trust_env=False)
        super().__init__(self.server.url, self._token or self.core.new_admin_key, http)
        return self

    def __exit__(self, *error):
        self.http.close()
        self.server.stop()
        self._thread.join()
        if self.server.app.state.platform is self.core and self.server.app not in _idle_apps:
            _idle_apps.append(self.server.app)

    async def _serve(self, started):
        try:
            _IN_BACKGROUND.set(True)  # Tasks inherit it from where they are started.
            async with serving.open_server(self.config, "127.0.0.1", 0) as server:
                _IN_BACKGROUND.set(False)
                started.set_result((server, asyncio.get_running_loop()))
                await server.serve()
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)

    def replica(self, **config):
        """Another server on the same database, to be entered."""
        shared = {"token": self.token, "database_url": self.config.database_url}
        return PlatformServer(self.config.data_dir, **shared, **config)

    def run(self, coroutine):
        """On the server's loop, as in `platform.run(list_agents(platform.actor(), …))`."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def actor(self, token=None):
        return self.run(authenticate(self.core, token or self.token, self.url))

    def sql(self, statement, rows=None):
        def execute(db):
            result = db.execute(statement, rows)
            return result.all() if result.returns_rows else None

        return self.run(self.core.database.change(execute))

    def record_test_run(self, slug, status="passed", results=(), **columns):
        """Evidence for the agent's current bundle, for tests that are not about running tests."""
        row = {
            "id": f"test_{secrets.token_hex(6)}",
            "agent": slug,
            "version": self.get(f"/agents/{slug}")["version"],
            "bundle": self.get(f"/agents/{slug}/gate")["bundle"],
            "models": "stage",
            "full": True,
            "status": status,
            "summary": status,
            "overrules": 0 if status == "failed" else None,
            "created_by": "admin",
            "created_at": now(),
        }
        self.sql(tables.test_runs.insert().values(row | columns))
        for place, result in enumerate(results):
            case = {"run": row["id"], "place": place, "ended": place + 1, "result": result}
            self.sql(tables.test_cases.insert().values(case | result))

    def promote(self, slug):
        """Into production, on recorded passes for all that the gate wants."""
        for obstacle in self.get(f"/agents/{slug}/gate")["obstacles"]:
            self.record_test_run(obstacle["agent"], models=obstacle["models"])
        return self.deploy(slug, "prod")

    @contextmanager
    def queries(self):
        """Collects the SQL that requests cause, without the background's polls and batches."""
        seen, database, run = [], self.core.database, self.core.database._run

        def note(connection, cursor, statement, *rest):
            seen.append(statement)

        def noting(lane, work):
            def noted(connection):
                sa.event.listen(connection, "before_cursor_execute", note)
                return work(connection)

            return run(lane, work if _IN_BACKGROUND.get() or lane == "record" else noted)

        # The poll would empty the cache at a moment of its own. A change made here still does.
        with patch.object(database, "_run", noting), patch.object(self.core.cache, "clear"):
            yield seen

    def queries_when_warm(self, calls):
        """Makes the calls twice, and returns the SQL of the second time."""
        with self.queries() as seen:
            calls()
            seen.clear()
            calls()
        return seen
