from common.errors import ExplainedError


class LaunchError(ExplainedError):
    """A server or a role could not be run. The message is one line, written for the user."""
