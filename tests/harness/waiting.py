import inspect
import time


def wait_until(condition, *, timeout=60, interval=0.05):
    """Poll until `condition()` is true, and return what it returned."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            what = inspect.getsource(condition).strip() if inspect.isfunction(condition) else condition
            raise AssertionError(f"Still {result!r} after {timeout} s: {what}")
        time.sleep(interval)
    return result
