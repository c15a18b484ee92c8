"""Jobs on a repository in Gitea whose worker dies or hangs, and jobs that wait through much."""

import time
from copy import deepcopy
from dataclasses import dataclass

import pytest

from tests.faults import job_faults
from tests.faults.checks import unnoticed_forgeries, violations
from tests.faults.cluster import Cluster, eventually
from tests.faults.fixer import Fixer
from tests.faults.holds import Relay
from tests.faults.job_checks import CHECKS, Evidence
from tests.faults.job_faults import FREEZES, KILLS, Cost
from tests.support.replicas import replica
from tests.support.sandboxes import use_backend

pytestmark = [pytest.mark.faults, pytest.mark.timeout(1200)]


@dataclass
class Scene:
    cluster: Cluster
    fixer: Fixer
    relay: Relay
    traffic: object  # counts all that has reached the model, the shop and Gitea

    def __post_init__(self):
        self.fixer.ship(self.api)
        self.calm = self.fixer.trail(self.api, self.finish(self.api, self.submit("Undisturbed")))
        self.wrong, self._started = [], time.monotonic()
        self.judge(deepcopy(self.calm), Cost())
        assert not self.wrong

    @property
    def api(self):
        return self.cluster.replicas[0]

    def submit(self, task):
        return self.fixer.submit(self.api, task)

    def finish(self, api, id):
        self.fixer.allow(api, id)
        self.fixer.stopped(api, id)
        return id

    def judge(self, trail, cost, sent_late=0, logs=""):
        """Notes what is wrong with a job. Each check must also notice its forgeries of this one."""
        evidence = Evidence(trail, self.calm, cost, self.cluster.logs + logs, sent_late)
        found = violations(evidence, CHECKS)
        found += [f"a forgery passed {each}" for each in unnoticed_forgeries(evidence, CHECKS)]
        self.wrong += [f"{trail.job['task']}: {each}" for each in found]
        print(f"{time.monotonic() - self._started:4.0f} s  {trail.job['task']}", *found, sep="\n  ")


@pytest.fixture
def scene(greenroom, model_server, shop, gitea, monkeypatch):
    """With one worker at a time, a short lease is safe: nobody is there to end it too soon."""
    use_backend("bubblewrap", monkeypatch)

    def traffic():
        return len(model_server.requests) + len(shop.requests) + len(relay.answers)

    with Relay(gitea.port) as relay:
        fixer = Fixer(model_server, shop, gitea, relay)
        with Cluster(greenroom, *fixer.flags, size=1, lease_s=2) as cluster:
            cluster.start()
            yield Scene(cluster, fixer, relay, traffic)


def test_a_job_survives_the_death_of_its_worker_at_any_point(scene, greenroom):
    changed = ["app.py", "art/picture.bin", "build.log", "docs/note.md", "main.py", "old.txt"]
    calm = scene.calm.job
    assert (calm["status"], calm["files_changed"]) == ("passed", changed)
    assert scene.fixer.remote.read("build.log", calm["branch"]) == "start\nfirst\nsecond"

    for point in KILLS:
        id = job_faults.kill(scene, point)
        scene.judge(scene.fixer.trail(scene.api, id), point.cost)

    assert not scene.wrong, "\n".join(scene.wrong)
    eventually(lambda: not any((greenroom.cwd / "data/cache/workspaces").iterdir()))
    print(
        f"{len(CHECKS)} checks noticed all {sum(map(len, CHECKS.values()))} forgeries of each job"
    )


def test_a_worker_that_wakes_past_its_lease_sends_nothing(scene):
    for point in FREEZES:
        id, sent_late = job_faults.freeze(scene, point)
        scene.judge(scene.fixer.trail(scene.api, id), point.cost, sent_late)

    assert not scene.wrong, "\n".join(scene.wrong)


def test_a_waiting_job_survives_restarts_releases_and_moves(scene, greenroom):
    """Several wait from the start, and one goes on after each event."""
    cluster, fixer = scene.cluster, scene.fixer
    events = ["a restart", "a release", "a rotation", "a move to SQLite", "a move to PostgreSQL"]
    waiting = [scene.submit(f"After {event}") for event in events]
    eventually(lambda: len(scene.api.get("/jobs?status=waiting")) == len(events))
    fixer.remote.commit({"app.py": "print('later')\n"})
    fixer.remote.push()

    def finish_one(api):
        trail = fixer.trail(api, scene.finish(api, waiting.pop(0)))
        scene.judge(trail, Cost(), logs=api.stderr)
        assert "The first release." in fixer.requests(trail.job["task"])[-1].system

    for process in (scene.api.process, *cluster.workers):
        cluster.kill(process)
    cluster.postgres.stop(immediate=True)
    cluster.postgres.start()
    cluster.replenish()
    finish_one(scene.api)

    scene.api.put("/agents/fixer/spec", fixer.spec("The second release.") | {"tools": []})
    scene.api.post("/agents/fixer/ship")
    finish_one(scene.api)

    greenroom("vault", "rotate", "--data-dir", "data", env=cluster.env)
    finish_one(scene.api)

    # A new data folder has no clone and no key, so all must come from the backup.
    folder, env = "data", cluster.env
    for number, url in enumerate((None, cluster.postgres.new_database())):
        greenroom("backup", f"{number}.backup", "--with-key", "--data-dir", folder, env=env)
        folder, env = f"moved-{number}", {"GREENROOM_DATABASE_URL": url} if url else {}
        greenroom("restore", f"{number}.backup", "--data-dir", folder, env=env)
        greenroom("vault", "rotate", "--data-dir", folder, env=env)
        with replica(greenroom, "--data-dir", folder, *fixer.flags, **env) as moved:
            finish_one(moved)
            moved.stop()

    assert not scene.wrong, "\n".join(scene.wrong)
