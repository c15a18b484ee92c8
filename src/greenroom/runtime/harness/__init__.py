"""Harness agents: other makers' coding CLIs, run as jobs in the sandbox."""
