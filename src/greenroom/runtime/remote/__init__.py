"""Agents that run elsewhere and speak AG-UI."""
