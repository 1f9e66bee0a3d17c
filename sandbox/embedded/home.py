"""The folder that holds one installation's data, secrets and logs."""

import fcntl
import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sandbox.embedded import guardian
from sandbox.embedded.errors import LaunchError
from sandbox.embedded.ports import free_port, is_free


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.logs = self.path / "logs"
        self._state = self.path / "state.json"
        self._claimed = False

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep every other process off this home. May be nested."""
        if self._claimed:
            yield
            return
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.logs.mkdir(mode=0o700, exist_ok=True)
            lock = (self.path / "lock").open("w")
        except OSError as error:
            raise LaunchError(f"SECKILL_HOME: cannot write to {self.path}: {error.strerror}") from error
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise LaunchError(
                    f"Another seckill command is running on {self.path}: "
                    "stop it, or set SECKILL_HOME to another folder."
                ) from None
            self._claimed = True
            try:
                yield
            finally:
                self._claimed = False

    def secret(self, name: str, length: int = 48) -> str:
        """A random value, made once. Hex needs no quoting in a URL, a shell or SQL."""
        return self.recall(name) or self.remember(name, secrets.token_hex(length // 2))

    def port(self, name: str) -> int:
        """The port used last time, unless something else has taken it since."""
        last = self.recall(name)
        return int(last if last and is_free(int(last)) else self.remember(name, str(free_port())))

    def recall(self, name: str) -> str | None:
        return self._read().get(name)

    def remember(self, name: str, value: str) -> str:
        # A torn file would lose the only copy of the databases' passwords.
        with tempfile.NamedTemporaryFile("w", dir=self.path, delete=False) as draft:
            json.dump({**self._read(), name: value}, draft, indent=2)
            draft.flush()
            os.fsync(draft.fileno())
        Path(draft.name).replace(self._state)
        return value

    def _read(self) -> dict[str, str]:
        try:
            return dict(json.loads(self._state.read_text()))
        except FileNotFoundError:
            return {}
        except ValueError as error:
            raise LaunchError(f"{self._state} is damaged: {error}") from error


@contextmanager
def throwaway_folder() -> Iterator[Path]:
    """A private folder that is removed afterwards, even if this process is killed."""
    folder = Path(tempfile.mkdtemp(prefix="seckill-"))
    guardian.watch(folder)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        guardian.release(folder)
