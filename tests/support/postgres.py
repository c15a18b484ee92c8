"""A real PostgreSQL and a real PgBouncer of the tests' own, on sockets in a temporary folder."""

import itertools
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path

import psycopg

from tests.support.command import wait_until
from tests.support.databases import migrate
from tests.support.parts import need


class Postgres:
    def __enter__(self):
        installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        initdb = installed[-1] if installed else shutil.which("initdb")
        need("PostgreSQL", initdb)
        self.folder = Path(tempfile.mkdtemp(prefix="pg"))  # short, for the socket's sake
        options = {"cwd": self.folder, "env": {"PATH": os.defpath}, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # it refuses to run as root
            shutil.chown(self.folder, "nobody")
            options["user"] = "nobody"
        create = [initdb, "-D", "data", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(create, check=True, **options)
        # A zone far from UTC shows any time that depends on it.
        settings = ["-c", "listen_addresses=", "-c", "fsync=off", "-c", "timezone=Asia/Tokyo"]
        serve = [Path(initdb).with_name("postgres"), "-D", "data", "-k", self.folder, *settings]
        self._spawn = partial(subprocess.Popen, stderr=subprocess.DEVNULL, **options)
        self._serve = serve
        self._ports = itertools.count(6432)  # They only name sockets.
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        self._process = self._spawn(self._serve)
        self._admin = wait_until(self._connect)

    def stop(self, *, immediate=False):
        """As `pg_ctl stop` in the mode `fast` or `immediate`. The second is a crash."""
        self._admin.close()
        self._process.send_signal(signal.SIGQUIT if immediate else signal.SIGINT)
        self._process.wait()

    def new_database(self, *, migrated=False):
        """The URL of one that is empty, or has empty tables."""
        name = f"test_{secrets.token_hex(6)}"
        template = self._migrated if migrated else "template1"
        self._admin.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return self._url(name)

    @contextmanager
    def pooled(self, url, *, size, **settings):
        """The URL of that database through a PgBouncer, which takes its sessions in turn."""
        program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
        need("PgBouncer", program)
        name, port = psycopg.conninfo.conninfo_to_dict(url)["dbname"], next(self._ports)
        usual = {"pool_mode": "transaction", "default_pool_size": size, "server_round_robin": 1}
        usual |= {"auth_type": "any", "unix_socket_dir": self.folder, "listen_port": port}
        lines = ["[databases]", f"{name} = host={self.folder} user=test", "[pgbouncer]"]
        lines += [f"{key} = {value}" for key, value in (usual | settings).items()]
        (file := self.folder / f"{port}.ini").write_text("\n".join(lines))
        file.chmod(0o644)
        with self._spawn([program, file]) as process:
            try:
                wait_until((self.folder / f".s.PGSQL.{port}").exists)
                yield f"{url}&port={port}"
            finally:
                process.kill()

    @cached_property
    def _migrated(self):
        self._admin.execute("CREATE DATABASE migrated")
        migrate(self._url("migrated"))
        return "migrated"

    def _url(self, name):
        return f"postgresql://test@/{name}?host={self.folder}"

    def _connect(self):
        assert self._process.poll() is None, "PostgreSQL did not start"
        try:
            return psycopg.connect(self._url("postgres"), autocommit=True)
        except psycopg.OperationalError:
            return None
