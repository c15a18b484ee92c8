from greenroom.errors import GreenroomError


class SandboxError(GreenroomError):
    """The files could not be put into a sandbox, or taken out of it."""


class SandboxUnavailable(SandboxError):
    """No sandbox can start here. The message says what to install. Nothing ran."""
