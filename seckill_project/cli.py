"""The `seckill` command: Django's management commands, with failures told in one line."""

import gc
import os
import signal
import sys
from contextlib import AbstractContextManager, nullcontext

from django.core.exceptions import ImproperlyConfigured
from django.core.management import execute_from_command_line

from common.errors import ExplainedError
from common.outbound.discovery import has_server_urls, running_environment, tell_of_fallback
from common.version import VERSION
from seckill_project.environment import read_env_file

# These end by themselves, so with no server URL they start the embedded servers for as long as they run.
ONE_SHOT_COMMANDS = {"setup", "audit", "status", "trace", "export", "import_goods", "import_users", "erase_user"}
# These start servers of their own on purpose, or use none.
NO_FALLBACK = {"up", "demo", "drill", "rehearse", "verify_draw", "help"}


def main() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "seckill_project.settings"
    gc.set_threshold(50_000, 10, 10)  # At the default, the collector would scan Django again and again as it loads.
    arguments = sys.argv[1:]
    if "--version" in arguments or arguments == ["version"]:  # Django would print its own.
        print(VERSION)
        return
    try:
        with _embedded_servers(arguments):
            execute_from_command_line(["seckill", *arguments])
        sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        # Python flushes once more on exit, and would report the same pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except Exception as error:
        cause = _cause(error)
        if cause is None or "--traceback" in arguments:
            raise
        sys.exit(" ".join(cause.split()))


def _embedded_servers(arguments: list[str]) -> AbstractContextManager[None]:
    """With no URL set, a command uses those of a running `up`, or starts the home's own."""
    command = arguments[0] if arguments else "help"
    read_env_file()
    if has_server_urls() or command in NO_FALLBACK or {"-h", "--help"} & set(arguments):
        return nullcontext()
    if running_environment():
        tell_of_fallback()
    elif command in ONE_SHOT_COMMANDS:
        from sandbox.running.one_shot import home_servers

        return home_servers(for_setup=command == "setup")
    return nullcontext()


def _cause(error: Exception) -> str | None:
    """What to tell the user, or None if the error is a bug and deserves its traceback."""
    import amqp
    import kombu.exceptions
    import psycopg
    from django import db

    match error:
        case ImproperlyConfigured() | ExplainedError():
            return str(error)
        case db.OperationalError() | psycopg.OperationalError():
            return f"The database is unavailable: {error}"
        case db.ProgrammingError(__cause__=psycopg.errors.UndefinedTable()):
            return "The database lacks Seckill's tables: run `seckill setup`."
        case kombu.exceptions.OperationalError() | amqp.ConnectionError() | ConnectionError():
            return f"The broker (SECKILL_BROKER_URL) is unavailable: {error}"
    return None
