"""A Python that has imported the libraries once, and forks a process for each command that a test starts.

Importing them is four fifths of the time that a role or a command takes to start. The product's own modules and
settings are loaded afresh in each process. This file is run as a script, with the descriptor of its socket.
"""

import functools
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys
import zoneinfo
from contextlib import suppress

LIBRARIES = """
    celery.app.base celery.app.amqp celery.apps.worker celery.bin.celery celery.beat celery.concurrency.prefork
    celery.worker.consumer celery.worker.components celery.worker.loops celery.worker.strategy celery.fixups.django
    kombu.transport.pyamqp kombu.pools amqp cron_descriptor crontab
    django.contrib.admin.options django.contrib.postgres.functions django.core.handlers.wsgi django.core.management
    django.db.backends.postgresql.base django.db.migrations.executor django.db.models django.forms django.test.signals
    django.template.defaulttags django.views.generic django.contrib.postgres.fields django.contrib.postgres.search
    django.contrib.admin.views.main django.contrib.auth.hashers django.contrib.auth.password_validation
    django.contrib.syndication.views django.db.migrations.autodetector django.db.migrations.writer django_stubs_ext
    environ whitenoise.middleware
    granian iso4217 jwt markdown_it openpyxl orjson platformdirs prometheus_client psutil psycopg pydantic.main
    pydantic.networks pydantic.type_adapter pydantic.types requests standardwebhooks stripe uvloop xlsxwriter
"""


def serve(listener):
    """Returns in each child, with its request. The server ends when its standard input does."""
    woken, wake = socket.socketpair()
    wake.setblocking(False)
    signal.set_wakeup_fd(wake.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    clients = {}
    while True:
        ready, _, _ = select.select([sys.stdin, woken, listener], [], [])
        if sys.stdin in ready:
            sys.exit()
        if woken in ready:
            woken.recv(4096)
            while clients and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                with clients.pop(ended[0]) as client:
                    tell(client, os.waitstatus_to_exitcode(ended[1]))
        if listener in ready:
            client, _ = listener.accept()
            request, streams, _, _ = socket.recv_fds(client, 1 << 20, 3)
            if pid := os.fork():
                clients[pid] = client
                for stream in streams:
                    os.close(stream)
                continue
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.setsid()
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
                os.close(stream)
            tell(client, os.getpid())
            for inherited in (listener, woken, wake, client, *clients.values()):
                inherited.close()
            return json.loads(request)


def tell(client, number):
    with suppress(ConnectionError):  # Nobody waits for it any more.
        client.send(str(number).encode())


if __name__ == "__main__":
    del sys.path[0]  # This folder.
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET, fileno=int(sys.argv[1])) as listening:
        for library in LIBRARIES.split():
            importlib.import_module(library)
        # A field of beat's models lists every time zone and reads its file. `ZoneInfo` reuses those that are alive.
        zoneinfo.available_timezones = functools.cache(zoneinfo.available_timezones)
        zones = [zoneinfo.ZoneInfo(name) for name in zoneinfo.available_timezones()]
        gc.freeze()
        command = serve(listening)
    os.chdir(command["cwd"])
    os.environ.clear()
    os.environ.update(command["env"])
    sys.path.insert(0, command["cwd"])
    sys.argv = command["arguments"]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
