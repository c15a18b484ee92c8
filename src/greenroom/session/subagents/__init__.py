"""Delegation in the terminal: the `Task` tool, and the subagents that it starts."""
