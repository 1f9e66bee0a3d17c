"""PostgreSQL and RabbitMQ together, with the settings that point Seckill at them."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

from sandbox.embedded.broker import STRICT_SETTINGS, Broker, PortMapper
from sandbox.embedded.home import Home, throwaway_folder
from sandbox.embedded.install import installed_programs
from sandbox.embedded.postgres import Postgres

SERVICES = ("orders", "payments")  # Each has a database, and a role that can reach no other.
MAIN_NAMESPACE = "seckill"


class Servers:
    """Runs both servers inside a `with` block. Data, ports and secrets persist in `home`.

    The programs come from conda-forge unless their folders are given. `disposable` servers are stopped
    without waiting for them to tidy their files.
    """

    postgres: Postgres
    broker: Broker
    env: dict[str, str]

    def __init__(
        self,
        home: Path | Home,
        *,
        postgres_programs: Path | None = None,
        broker_programs: Path | None = None,
        broker_settings: Mapping[str, str] = STRICT_SETTINGS,
        disposable: bool = False,
    ) -> None:
        self.home = home if isinstance(home, Home) else Home(home)
        self._postgres_programs = postgres_programs
        self._broker_programs = broker_programs
        self._broker_settings = broker_settings
        self._disposable = disposable

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            cleanup.enter_context(self.home.claimed())
            self.prepare()
            cleanup.callback(self.broker.mapper.stop)
            with ExitStack() as failed_start:
                failed_start.callback(self.broker.kill)
                failed_start.callback(self.postgres.stop, checkpoint=False)
                self._start()
                failed_start.pop_all()
            cleanup.callback(self.broker.kill if self._disposable else self.broker.stop)
            cleanup.callback(self.postgres.stop, checkpoint=not self._disposable)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def prepare(self) -> None:
        """Install the programs and settle the ports and secrets, without starting anything."""
        if hasattr(self, "env"):
            return
        self.postgres = Postgres(
            self._postgres_programs or installed_programs(),
            self.home.path / "postgres",
            port=self.home.port("postgres_port"),
            password=self.home.secret("postgres_password"),
            log=self.home.logs / "postgres.log",
        )
        programs = self._broker_programs or installed_programs()
        self.broker = Broker(
            programs,
            self.home.path / "rabbitmq",
            port=self.home.port("broker_port"),
            distribution_port=self.home.port("erlang_port"),
            mapper=PortMapper(programs, port=self.home.port("epmd_port"), log=self.home.logs / "epmd.log"),
            password=self.home.secret("broker_password"),
            cookie=self.home.secret("erlang_cookie"),
            log=self.home.logs / "rabbitmq.log",
            settings=self._broker_settings,
        )
        self.env = self.environment(MAIN_NAMESPACE)

    def namespace(self, name: str, *, template: str | None = None) -> dict[str, str]:
        """The settings of two new databases and a new virtual host.

        With `template`, the databases are copies of that namespace's, to which nobody may be connected.
        """
        self._ensure_databases(name, template)
        self.broker.add_vhost(name)
        return self.environment(name)

    def drop_namespace(self, name: str) -> None:
        for service in SERVICES:
            self.postgres.drop_database(f"{name}_{service}")
        self.broker.delete_vhost(name)

    def environment(self, name: str) -> dict[str, str]:
        databases = {
            f"SECKILL_{service.upper()}_DATABASE_URL": self.postgres.url(
                service, self.home.secret(f"{service}_password"), f"{name}_{service}"
            )
            for service in SERVICES
        }
        return {
            **databases,
            "SECKILL_BROKER_URL": self.broker.url(name),
            "SECKILL_SECRET_KEY": self.home.secret("secret_key", 64),
            "SECKILL_SERVICE_KEY": self.home.secret("service_key"),
        }

    def _start(self) -> None:
        self.broker.start(wait=False)  # It boots for longer than all of PostgreSQL's steps take.
        self.postgres.start()
        for service in SERVICES:
            self.postgres.ensure_role(service, self.home.secret(f"{service}_password"))
        self._ensure_databases(MAIN_NAMESPACE, None)
        self.broker.start()

    def _ensure_databases(self, name: str, template: str | None) -> None:
        for service in SERVICES:
            source = f"{template}_{service}" if template else "template0"
            self.postgres.ensure_database(f"{name}_{service}", owner=service, template=source)


@contextmanager
def throwaway_servers(**options: Any) -> Iterator[Servers]:
    """Servers in a temporary folder that goes with them. Takes the options of `Servers`."""
    with throwaway_folder() as folder, Servers(folder, disposable=True, **options) as servers:
        yield servers
