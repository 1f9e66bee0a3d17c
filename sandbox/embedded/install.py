"""Installs the servers from conda-forge into a cache, once."""

import asyncio
import fcntl
import os
import shutil
import sys
from pathlib import Path

import platformdirs

from sandbox.embedded.errors import LaunchError
from sandbox.embedded.process import Process, python_environment

PACKAGES = ["postgresql 18.*", "rabbitmq-server 4.2.*"]
PREFIX_NAME = "postgresql-18-rabbitmq-4.2"
INSTALL_SECONDS = 3600  # 150 MB on a slow line.


def cache_folder() -> Path:
    # Under root, PostgreSQL runs as a user who cannot enter root's own cache.
    return Path("/var/cache/seckill") if os.geteuid() == 0 else platformdirs.user_cache_path("seckill")


def installed_programs() -> Path:
    """The folder that holds `postgres` and `rabbitmq-server`, installed now if need be."""
    cache = cache_folder()
    prefix = cache / PREFIX_NAME
    finished = prefix / ".installed"
    if finished.exists():
        return prefix / "bin"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        cache.chmod(0o755)
        lock = (cache / "install.lock").open("w")
    except OSError as error:
        raise LaunchError(f"Cannot install the embedded servers in {cache}: {error.strerror}") from error
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not finished.exists():
            print(f"Installing PostgreSQL and RabbitMQ into {cache} (150 MB, once)", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            # In a child, so that Ctrl-C ends the download and no solver thread stays in this process.
            Process(
                "Installing PostgreSQL and RabbitMQ from conda-forge",
                [sys.executable, "-m", __name__, prefix],
                env=python_environment(),
                log=cache / "install.log",
                cwd=cache,
                umask=0o022,
            ).run(INSTALL_SECONDS)
            finished.touch()
    return prefix / "bin"


async def _install(prefix: Path) -> None:
    import rattler

    downloads = prefix.parent / "downloads"
    records = await rattler.solve(
        ["conda-forge"],
        PACKAGES,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
    shutil.rmtree(downloads)


if __name__ == "__main__":
    try:
        asyncio.run(_install(Path(sys.argv[1])))
    except Exception as failure:  # Rattler's errors have no common base, and span several lines.
        sys.exit(" ".join(str(failure).split()))
