class ExplainedError(Exception):
    """A failure that is no bug. The command line prints its message in one line, with no traceback."""
