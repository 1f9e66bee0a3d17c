"""One private PostgreSQL server."""

import os
import pwd
import re
import shutil
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

import psutil
import psycopg
from psycopg import sql

from sandbox.embedded.ports import LOOPBACK
from sandbox.embedded.process import START_SECONDS, Process

SUPERUSER = "postgres"
UNPRIVILEGED_USER = "nobody"
FIRST_WITH_BUILTIN_LOCALE = 17

SETTINGS = {
    "listen_addresses": LOOPBACK,
    "unix_socket_directories": "",
    "fsync": "on",
    "synchronous_commit": "on",
    "max_connections": "200",
    # A checkpoint in mid-sale makes every page it touched be logged whole again.
    "max_wal_size": "4GB",
    "checkpoint_timeout": "15min",
    "wal_buffers": "64MB",
    "work_mem": "16MB",
    "random_page_cost": "1.1",
    # Compiling a plan takes longer than any of the sale's statements runs.
    "jit": "off",
    # Tables go from empty to large within seconds of an opening.
    "autovacuum_naptime": "10s",
    "timezone": "UTC",
    "log_timezone": "UTC",
}


@dataclass(eq=False, repr=False)
class Postgres:
    """Runs the programs in `programs` (version 15 or later) on data kept in `folder`."""

    programs: Path
    folder: Path
    _: KW_ONLY
    port: int
    password: str
    log: Path
    settings: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.settings = {**SETTINGS, **_settings_for_machine(self.programs), **self.settings}
        self.env = {"PATH": os.defpath, "LC_ALL": "C"}
        self.superuser_url = self.url(SUPERUSER, self.password, "postgres")
        self.process: Process | None = None

    def url(self, role: str, password: str, database: str) -> str:
        return f"postgresql://{role}:{password}@{LOOPBACK}:{self.port}/{database}"

    def start(self) -> None:
        if self.process and self.process.running:
            return
        self.kill()
        with self._opened_folder() as descriptor:
            if not (self.folder / "data").exists():
                self._initialise(descriptor)
            options = [f"--{name}={value}" for name, value in {**self.settings, "port": self.port}.items()]
            data = self._reachable(descriptor) / "data"
            self.process = self._program("postgres", ["-D", data, *options], descriptor)
            self.process.start()
        self.process.wait_until(self._accepts_connections)

    def stop(self, *, checkpoint: bool = True) -> None:
        """Without the checkpoint it stops at once, and the next start replays the log."""
        if self.process:
            self.process.ask_to_stop(None if checkpoint else signal.SIGQUIT)
            self.process.stop()

    def kill(self) -> None:
        if self.process:
            self.process.kill()

    def connect(self) -> psycopg.Connection[tuple[Any, ...]]:
        return psycopg.connect(self.superuser_url, autocommit=True, connect_timeout=10)

    def ensure_role(self, role: str, password: str) -> None:
        with self.connect() as db:
            if not db.execute("SELECT 1 FROM pg_roles WHERE rolname = %s", [role]).rowcount:
                db.execute(sql.SQL("CREATE ROLE {} LOGIN PASSWORD {}").format(sql.Identifier(role), password))

    def ensure_database(self, name: str, *, owner: str, template: str = "template0") -> None:
        """Only its owner may connect. Nobody may be connected to the template meanwhile."""
        names = [sql.Identifier(part) for part in (name, owner, template)]
        with self.connect() as db:
            if not db.execute("SELECT 1 FROM pg_database WHERE datname = %s", [name]).rowcount:
                db.execute(sql.SQL("CREATE DATABASE {} OWNER {} TEMPLATE {}").format(*names))
            db.execute(sql.SQL("REVOKE ALL ON DATABASE {} FROM PUBLIC").format(names[0]))

    def drop_database(self, name: str) -> None:
        with self.connect() as db:
            db.execute(sql.SQL("DROP DATABASE IF EXISTS {} WITH (FORCE)").format(sql.Identifier(name)))

    def copy_as_standby(self, primary: "Postgres") -> None:
        """Replace this server's data by a copy of the primary's. It starts as a standby from then on."""
        self.stop(checkpoint=False)
        shutil.rmtree(self.folder / "data", ignore_errors=True)
        with self._opened_folder() as descriptor:
            target = self._reachable(descriptor) / "data"
            source = [f"--host={LOOPBACK}", f"--port={primary.port}", f"--username={SUPERUSER}"]
            quickly = ["--checkpoint=fast", "--no-sync", "--no-manifest"]
            copying = self._program("pg_basebackup", [*source, f"--pgdata={target}", *quickly], descriptor)
            copying.env["PGPASSWORD"] = primary.password
            copying.run(START_SECONDS)
        marker = self.folder / "data" / "standby.signal"
        marker.touch()
        _hand_over(marker)

    @contextmanager
    def _opened_folder(self) -> Iterator[int]:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _hand_over(self.folder)
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def _initialise(self, descriptor: int) -> None:
        # Built under another name, so that an interrupted initdb is never taken for a database.
        shutil.rmtree(self.folder / "data.new", ignore_errors=True)
        password_file = self.folder / "password"
        password_file.write_text(self.password)
        _hand_over(password_file)
        folder = self._reachable(descriptor)
        arguments = [
            f"--pgdata={folder / 'data.new'}",
            f"--pwfile={folder / password_file.name}",
            f"--username={SUPERUSER}",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--locale=C",
        ]
        if _major_version(self.programs) >= FIRST_WITH_BUILTIN_LOCALE:
            # Sorts as fast as C, and still knows the case of letters beyond ASCII.
            arguments += ["--locale-provider=builtin", "--builtin-locale=C.UTF-8"]
        try:
            self._program("initdb", arguments, descriptor).run(START_SECONDS)
        finally:
            password_file.unlink()
        (self.folder / "data.new").rename(self.folder / "data")

    def _reachable(self, descriptor: int) -> Path:
        """The folder as the server names it: an inherited descriptor gets past parents it may not enter."""
        inherited = Path(f"/proc/self/fd/{descriptor}")
        return inherited if _account() and inherited.exists() else self.folder

    def _program(self, name: str, arguments: Sequence[str | Path], descriptor: int) -> Process:
        account = _account()
        return Process(
            f"PostgreSQL ({name})",
            [self.programs / name, *arguments],
            env=self.env,
            log=self.log,
            stop_signal=signal.SIGINT,  # SIGTERM would wait for every client to leave.
            orphan_signal=signal.SIGQUIT,  # Unlike SIGKILL, this ends the backends and frees shared memory.
            cwd="/",
            pass_fds=[descriptor],
            user=account.pw_uid if account else None,
            group=account.pw_gid if account else None,
            extra_groups=[] if account else None,
        )

    def _accepts_connections(self) -> bool:
        try:
            self.connect().close()
        except psycopg.OperationalError:
            return False
        return True


def _account() -> pwd.struct_passwd | None:
    """Who runs the server in place of root, which PostgreSQL refuses."""
    return pwd.getpwnam(UNPRIVILEGED_USER) if os.geteuid() == 0 else None


def _hand_over(path: Path) -> None:
    if account := _account():
        os.chown(path, account.pw_uid, account.pw_gid)


def _major_version(programs: Path) -> int:
    banner = subprocess.check_output([programs / "postgres", "--version"], text=True)
    return int(re.findall(r"\d+", banner)[0])


def _settings_for_machine(programs: Path) -> dict[str, str]:
    settings = {"shared_buffers": f"{min(1024, psutil.virtual_memory().total // 8 // 2**20)}MB"}
    if any((programs.parent / "lib").glob("pg_stat_statements.*")):
        settings["shared_preload_libraries"] = "pg_stat_statements"
    return settings
