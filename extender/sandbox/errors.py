"""The one way in which the sandbox fails."""


class SandboxError(Exception):
    """The sandbox cannot start or go on. The message is meant for the user."""
