"""`greenroom serve` as real processes."""

import json
import signal
import tempfile
from contextlib import contextmanager

import httpx2

from tests.support.platform import Api

ADMIN_TOKEN = "the-admin-token-of-the-tests"


class Replica(Api):
    """The admin's client of one process."""

    def __init__(self, process, stderr, http):
        line = process.stdout.readline()
        self.process, self._stderr = process, stderr
        assert line, self.stderr
        super().__init__(json.loads(line)["url"], ADMIN_TOKEN, http)

    @property
    def stderr(self):
        with open(self._stderr.name) as file:
            return file.read()

    @property
    def logs(self):
        return [json.loads(line) for line in self.stderr.splitlines()]

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait() == 0, self.stderr


@contextmanager
def replica(greenroom, *flags, **env):
    """Those of one test share the folder `data`. It is killed at the end if it still runs."""
    env = {"GREENROOM_ADMIN_TOKEN": ADMIN_TOKEN, "GREENROOM_MODEL_RETRIES": "0", **env}
    arguments = ["serve", "--port", 0, "--data-dir", "data", "--json", *flags]
    with (
        tempfile.NamedTemporaryFile("a") as stderr,
        greenroom.start(*arguments, env=env, stderr=stderr) as process,
        httpx2.Client(verify=False, timeout=120, trust_env=False) as http,
    ):
        try:
            yield Replica(process, stderr, http)
        finally:
            process.kill()
