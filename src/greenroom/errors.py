"""Errors that are shown to a person as one message, which names the cause and the fix."""


class GreenroomError(Exception):
    exit_status = 1


class ConfigError(GreenroomError):
    """Reports bad usage, settings or files. Nothing was run."""

    exit_status = 2


def no_access(error: OSError) -> str:
    """Says which file or folder the system refused, and what to check."""
    advice = " Check the owner and the mode of it and of its folders."
    fix = advice if isinstance(error, PermissionError) else ""
    return f"Cannot use {error.filename or 'a file'}: {error.strerror}.{fix}"


def origin(error: BaseException) -> str:
    """Says for a log what was raised and where, but not its message, which may quote a user."""
    import traceback  # here, since most runs have no fault

    return "".join([f"{type(error).__name__}\n", *traceback.format_tb(error.__traceback__)])
