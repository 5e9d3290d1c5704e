"""The one way in which the sandbox fails."""


class SandboxError(Exception):
    """Its message is meant for the user."""
