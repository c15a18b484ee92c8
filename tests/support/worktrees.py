"""What a repository has of worktrees, as git itself tells it."""


def leftovers(repo):
    """The paths of linked worktrees, and the refs other than the current branch."""
    listed = repo.git("worktree", "list", "--porcelain").splitlines()
    paths = [line.removeprefix("worktree ") for line in listed if line.startswith("worktree ")]
    refs = repo.git("for-each-ref", "--format=%(refname)").split()
    return paths[1:] + [ref for ref in refs if ref != repo.git("symbolic-ref", "HEAD")]
