import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent


@dataclass
class Repository:
    path: Path

    @classmethod
    def create(cls, path):
        path.mkdir(parents=True)
        repository = cls(path.resolve())
        repository.git("init", "-q")
        repository.write("README.md", "# Sample\n")
        repository.commit("Start the project")
        return repository

    def git(self, *args):
        done = subprocess.run(["git", *args], cwd=self.path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self, message="Change"):
        self.git("add", "-A")
        self.git("commit", "-qm", message)

    def write(self, name, text):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(dedent(text))
        return file

    def read(self, name):
        return (self.path / name).read_text()

    def agent(self, name, body="Do the work.", **fields):
        """Writes a project definition. A field that is not text is written as JSON."""
        lines = [
            f"{key}: {value if isinstance(value, str) else json.dumps(value)}"
            for key, value in {"description": f"The {name}", **fields}.items()
        ]
        return self.write(f".agents/agents/{name}.md", "\n".join(["---", *lines, "---", body, ""]))

    def settings(self, **values):
        return self.write(".agents/settings.json", json.dumps(values))
