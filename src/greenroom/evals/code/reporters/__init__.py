"""Copied into the sandbox of a check, where they run."""
