"""Starting roles and commands through `fork_server`. Each is still a process of its own, in its own group."""

import functools
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from sandbox.embedded.process import Process, python_environment
from sandbox.running.stack import Stack

READ_AT_START = ("PYTHON", "LD_", "LC_", "LANG")  # By the interpreter or the linker, so a fork would miss a change.


@functools.cache
def _server():
    """Its address, the process, and the folder that must last as long."""
    folder = tempfile.TemporaryDirectory()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address := f"{folder.name}/socket")
        listener.listen()
        command = [sys.executable, Path(__file__).with_name("fork_server.py"), str(listener.fileno())]
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "pass_fds": [listener.fileno()]}
        return address, subprocess.Popen(command, env=python_environment(), start_new_session=True, **options), folder


def _start_settings(env):
    return {name: value for name, value in env.items() if name.startswith(READ_AT_START)}


def launch(command, *, env, cwd, stdin, stdout, stderr):
    """As `subprocess.Popen`, which it falls back on for anything but `python -m` with the usual interpreter."""
    if command[:2] != [sys.executable, "-m"] or _start_settings(env) != _start_settings(python_environment()):
        streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
        return subprocess.Popen(command, env=env, cwd=cwd, start_new_session=True, **streams)
    request = json.dumps({"arguments": command[2:], "env": env, "cwd": cwd}, default=str)
    return _Forked(request, [stream.fileno() for stream in (stdin, stdout, stderr)])


def run(command, *, env, cwd, stdin="", timeout=120):
    """As `subprocess.run` with captured text."""
    with (
        tempfile.TemporaryFile("w+") as given,
        tempfile.TemporaryFile("w+") as out,
        tempfile.TemporaryFile("w+") as err,
    ):
        given.write(stdin)
        given.seek(0)
        child = launch(command, env=env, cwd=cwd, stdin=given, stdout=out, stderr=err)
        try:
            child.wait(timeout)
        finally:
            child.send_signal(signal.SIGKILL)
        out.seek(0)
        err.seek(0)
        return subprocess.CompletedProcess(command, child.returncode, out.read(), err.read())


class _Forked:
    """The part of `subprocess.Popen` that `Process` uses."""

    def __init__(self, request, streams):
        self.returncode = None
        self._connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._connection.connect(_server()[0])
        socket.send_fds(self._connection, [request.encode()], streams)
        self.pid = int(self._connection.recv(20))

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if self.returncode is None:
            ending = select.poll()
            ending.register(self._connection, select.POLLIN)
            if not ending.poll(None if timeout is None else 1000 * timeout):
                raise subprocess.TimeoutExpired(f"process {self.pid}", timeout)
            self.returncode = int(self._connection.recv(20, socket.MSG_PEEK))  # Another thread may ask too.
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def __del__(self):
        self._connection.close()


class ForkedProcess(Process):
    def _launch(self, log):
        with open(os.devnull) as nothing:
            return launch(self.command, env=self.env, stdin=nothing, stdout=log, stderr=log, **self._popen_options)


class ForkedStack(Stack):
    process_class = ForkedProcess
