"""The real sandbox back ends, and a way to see what a command left running."""

import os
import shutil

import psutil

from tests.support.parts import PARTS, need


def use_backend(name, monkeypatch):
    if name == "podman":
        part = PARTS / "podman"
        need("podman", shutil.which("podman") and (part / "ready").exists())
        monkeypatch.setenv("CONTAINERS_CONF", str(part / "containers.conf"))
        monkeypatch.setenv("CONTAINERS_STORAGE_CONF", str(part / "storage.conf"))
        monkeypatch.setenv("PATH", os.environ["PATH"] + ":/usr/sbin")
    else:
        need("bubblewrap", shutil.which("bwrap"))
    monkeypatch.setenv("GREENROOM_SANDBOX", name)


class Sleepers:
    """`command` is a sleep that no other test runs, and that ends by itself."""

    def __init__(self):
        self._seconds = f"100.{int.from_bytes(os.urandom(6))}"
        self.command = f"sleep {self._seconds}"

    def pids(self):
        processes = psutil.process_iter(["cmdline"])
        return [each.pid for each in processes if each.info["cmdline"] == ["sleep", self._seconds]]

    def count(self):
        return len(self.pids())
