"""Repositories whose config makes git run a program, which leaves a file named `sprung`."""

import os
import subprocess

SIGNED = "gpgsig -----BEGIN {0}-----\n \n AAAA\n -----END {0}-----\n"
SIGNATURES = {"gpg": "PGP SIGNATURE", "gpg.x509": "SIGNED MESSAGE", "gpg.ssh": "SSH SIGNATURE"}
# The setting that names the program, and a command that runs it.
TRAPS = {
    "core.fsmonitor": "git status",
    "diff.external": "git diff",
    "diff.trap.command": "git diff HEAD",
    "diff.trap.textconv": "git log -p; git blame README.md",
    "filter.trap.clean": "git diff; git blame README.md",
    "filter.trap.process": "git diff",
    "gpg.program": "git log",
    "gpg.x509.program": "git show",
    "gpg.ssh.program": "git log --format=%G?",
    "core.hooksPath": "git status",
}


def set_traps(repo, *keys):
    """Returns the file that a sprung trap leaves."""
    sprung = repo.path.parent / "sprung"
    program = repo.write("../hooks/post-index-change", f"#!/bin/sh\ntouch {sprung}\nexit 1\n")
    program.chmod(0o755)
    repo.write(".gitattributes", "* diff=trap filter=trap\n")
    repo.write("touched", "same\n")
    repo.commit("Add attributes")
    for prefix, kind in SIGNATURES.items():
        if f"{prefix}.program" in keys:
            _sign_head(repo, kind)
    repo.write("README.md", "# Changed\n")
    os.utime(repo.path / "touched", (1, 1))  # so that git wants to refresh its index
    # In an included file, where a look at .git/config alone would miss them.
    settings = {key: program.parent if key == "core.hooksPath" else program for key in keys}
    settings |= {"log.showSignature": "true", "gpg.ssh.allowedSignersFile": "/dev/null"}
    for key, value in settings.items():
        repo.git("config", "-f", ".git/included", key, str(value))
    repo.git("config", "include.path", "included")
    return sprung


def _sign_head(repo, kind):
    head, _, message = repo.git("cat-file", "commit", "HEAD").partition("\n\n")
    signed = repo.write("../commit", "")
    signed.write_text(f"{head}\n{SIGNED.format(kind)}\n{message}\n")
    repo.git("update-ref", "HEAD", repo.git("hash-object", "-wt", "commit", str(signed)))


def run_plainly(repo, line):
    subprocess.run(["bash", "-c", line], cwd=repo.path, capture_output=True)
