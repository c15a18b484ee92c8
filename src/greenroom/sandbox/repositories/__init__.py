"""Git repositories as workspaces: fetched outside the sandbox, saved at each step, and pushed."""
