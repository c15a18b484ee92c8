"""A real Gitea of the tests' own, on loopback. The fixture `gitea` shares one."""

import base64
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import httpx2

from tests.support.command import wait_until
from tests.support.parts import PARTS, need

PROGRAM = PARTS / "gitea" / "bin" / "gitea"
_PASSWORD = "only-for-tests"
_SETTINGS = """\
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[oauth2]
JWT_SIGNING_ALGORITHM = ES256
[webhook]
ALLOWED_HOST_LIST = loopback
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[queue]
TYPE = channel
[log]
LEVEL = Warn
"""


class Gitea:
    """Has one user, `acme`, who owns every repository. `token` may do all that the user may."""

    owner = "acme"

    def __enter__(self):
        need("Gitea", PROGRAM.exists())
        self.folder = Path(tempfile.mkdtemp(prefix="gitea"))
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.host = f"127.0.0.1:{self.port}"  # for --allow-host
        self.url = f"http://{self.host}"
        (self.folder / "app.ini").write_text(_SETTINGS.format(port=self.port))
        self._env = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "USER": "git"}
        self._command = [PROGRAM, "--work-path", self.folder, "--config", self.folder / "app.ini"]
        self._http = httpx2.Client(base_url=f"{self.url}/api/v1", trust_env=False, timeout=60)
        with (self.folder / "output").open("w") as output:
            self._process = subprocess.Popen(
                [*self._command, "web"], env=self._env, stdout=output, stderr=output
            )
        try:
            wait_until(self._answers)
            self.add_user(self.owner, "--admin")
            self.token = self.new_token("all")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self._http.close()
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def api(self, method, path, body=None):
        """Calls /api/v1 as the owner, and returns the JSON."""
        headers = {"Authorization": f"token {self.token}"}
        answer = self._http.request(method, path, json=body, headers=headers)
        assert answer.is_success, answer.text
        return answer.json() if answer.content else None

    def add_user(self, name, *flags):
        account = ["--username", name, "--password", _PASSWORD, "--email", f"{name}@example.com"]
        create = ["admin", "user", "create", *account, "--must-change-password=false", *flags]
        subprocess.run([*self._command, *create], env=self._env, check=True, capture_output=True)

    def add_group(self, organization, team, *users):
        """Its members' ID tokens have the group `organization:team`."""
        self.api("POST", "/orgs", {"username": organization})
        made = self.api(
            "POST",
            f"/orgs/{organization}/teams",
            {"name": team, "units": ["repo.code"], "permission": "read"},
        )
        for user in users:
            self.api("PUT", f"/teams/{made['id']}/members/{user}")

    def add_client(self, callback):
        """Returns the variables with which a server signs people in here."""
        client = {"name": "Greenroom", "redirect_uris": [callback], "confidential_client": True}
        made = self.api("POST", "/user/applications/oauth2", client)
        return {
            "GREENROOM_OIDC_ISSUER": self.url,
            "GREENROOM_OIDC_CLIENT_ID": made["client_id"],
            "GREENROOM_OIDC_CLIENT_SECRET": made["client_secret"],
        }

    def sign_in(self, page, user):
        """Gets a browser past the pages at which a first sign-in to a client stops."""
        page.locator("#user_name").fill(user)
        page.locator("#password").fill(_PASSWORD)
        page.keyboard.press("Enter")
        page.locator("#authorize-app").click()

    def new_token(self, scope="write:repository", user=owner):
        """Makes another token. The scope `read:repository` cannot push."""
        body = {"name": secrets.token_hex(6), "scopes": [scope]}
        answer = self._http.post(f"/users/{user}/tokens", json=body, auth=(user, _PASSWORD))
        return answer.raise_for_status().json()["sha1"]

    def revoke(self, token):
        path, auth = f"/users/{self.owner}/tokens", (self.owner, _PASSWORD)
        for each in self._http.get(path, auth=auth, params={"limit": 50}).json():
            if token.endswith(each["token_last_eight"]):
                self._http.delete(f"{path}/{each['id']}", auth=auth).raise_for_status()

    def create(self, files=None, *, name=None, private=True):
        """Makes a repository, with `files` as the first commit of `main`."""
        name = name or f"app-{secrets.token_hex(4)}"
        self.api("POST", "/user/repos", {"name": name, "private": private})
        remote = Remote(self, name, self.folder / "clones" / name)
        remote.path.mkdir(parents=True)
        remote.git("init", "-q", "-b", "main", "--template=")
        remote.git("remote", "add", "origin", remote.url)
        if files:
            remote.commit(files, "Start the project")
            remote.push()
        return remote

    def _answers(self):
        assert self._process.poll() is None, (self.folder / "output").read_text()
        try:
            return self._http.get("/version").is_success
        except httpx2.TransportError:
            return False


@dataclass
class Remote:
    """A repository in Gitea, and a person's clone of it at `path`."""

    gitea: Gitea
    name: str
    path: Path

    @property
    def url(self):
        return f"{self.gitea.url}/{self.gitea.owner}/{self.name}"

    def git(self, *args):
        """Runs git in the clone, with the owner's token."""
        login = base64.b64encode(f"{self.gitea.owner}:{self.gitea.token}".encode()).decode()
        settings = ["user.name=Person", "user.email=person@example.com"]
        settings.append(f"http.extraHeader=Authorization: Basic {login}")
        return _git(self.path, *(word for each in settings for word in ("-c", each)), *args)

    def commit(self, files, message="Change"):
        """Commits text or bytes by path in the clone, and returns the commit's id."""
        for name, content in files.items():
            file = self.path / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content.encode() if isinstance(content, str) else content)
        self.git("add", "--force", "--", *files)
        self.git("commit", "-qm", message, "--allow-empty")
        return self.git("rev-parse", "HEAD")

    def push(self, *refspecs):
        self.git("push", "-q", "origin", *(refspecs or ["HEAD"]))

    def served(self, *args):
        """Runs git on the server's own copy, which shows a push at once."""
        folder = self.gitea.folder / "data" / "gitea-repositories" / self.gitea.owner
        return _git(folder / f"{self.name}.git", *args)

    def branches(self):
        """Maps each branch on the server to its commit."""
        lines = self.served("branch", "--format=%(refname:short) %(objectname)").splitlines()
        return dict(map(str.split, lines))

    def read(self, path, ref="main"):
        """Returns a file's text on the server, without the space around it."""
        return self.served("show", f"{ref}:{path}")


def _git(folder, *args):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", "GIT_TERMINAL_PROMPT": "0"}
    args = ("-c", "maintenance.auto=false", *args)  # It is a process after each commit and fetch.
    done = subprocess.run(["git", *args], cwd=folder, env=env, capture_output=True)
    assert done.returncode == 0, done.stderr
    return os.fsdecode(done.stdout).strip()
