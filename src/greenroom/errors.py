"""Errors that are shown to a person as one message, which names the cause and the fix."""


class GreenroomError(Exception):
    exit_status = 1


class ConfigError(GreenroomError):
    """Bad usage, settings or files: nothing was run."""

    exit_status = 2
