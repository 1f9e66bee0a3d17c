class LaunchError(Exception):
    """A server or a role could not be run. The message is one line, written for the user."""
