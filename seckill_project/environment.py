"""Reading SECKILL_* variables, so that a wrong one is named in one line."""

import base64
import functools
import logging
import os
import re
import ssl
from collections.abc import Callable
from importlib.util import find_spec
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import environ
import psycopg
from django.core.exceptions import ImproperlyConfigured
from kombu.transport import TRANSPORT_ALIASES
from psycopg.conninfo import conninfo_to_dict
from pydantic import HttpUrl, TypeAdapter

from common.outbound.discovery import SERVER_URLS, running_environment

T = TypeVar("T")

MIN_SECRET_BYTES = 32  # RFC 7518 asks this of an HS256 key. The other secrets guard as much.

_STRONG = f"at least {MIN_SECRET_BYTES} bytes long. Make one with `openssl rand -hex 32`"
_PREFIXES = ("SECKILL_", "OTEL_")
# Celery prefers these to its configuration. They are meant for the shop's own Celery app, on another broker.
_CELERY_OVERRIDES = ("CELERY_BROKER_URL", "CELERY_BROKER_READ_URL", "CELERY_BROKER_WRITE_URL", "CELERY_RESULT_BACKEND")
_DEFAULT_SAMPLING = {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.01"}
_SAMPLERS = ["always_on", "always_off", "traceidratio"]
_SAMPLER = f"one of {', '.join(_SAMPLERS)}, with or without parentbased_ in front"


@functools.cache
def read_env_file() -> None:
    """Add to the environment what it lacks and `.env` has."""
    if Path(".env").is_file():
        environ.Env.read_env(".env", encoding="utf-8-sig")


class Environment:
    """The environment, over `.env`, over what a running `seckill up` announced."""

    def __init__(self) -> None:
        read_env_file()
        for name in _CELERY_OVERRIDES:
            os.environ.pop(name, None)
        given = {name: value.strip() for name, value in os.environ.items() if name.startswith(_PREFIXES) and value}
        self._values = given if given.keys() & set(SERVER_URLS) else running_environment() | given

    def text(self, name: str, default: str = "") -> str:
        return self._values.get(name, default)

    def parsed(self, name: str, default: T, parse: Callable[[str], T], expected: str) -> T:
        if name not in self._values:
            return default
        try:
            return parse(self._values[name])
        except (ValueError, OSError, ZoneInfoNotFoundError, psycopg.ProgrammingError):
            # The value may hold a password, so it is not repeated.
            raise ImproperlyConfigured(f"{name} must be {expected}.") from None

    def flag(self, name: str) -> bool:
        return self.parsed(name, False, TypeAdapter(bool).validate_python, "true or false")

    def words(self, name: str, default: str = "") -> list[str]:
        return [word.strip() for word in self.text(name, default).split(",") if word.strip()]

    def each(self, name: str, parse: Callable[[str], T], expected: str) -> list[T]:
        return self.parsed(name, [], lambda _: [parse(word) for word in self.words(name)], expected)

    def integer(self, name: str, default: int, lowest: int, highest: int) -> int:
        expected = f"an integer from {lowest} to {highest}"
        return self.parsed(name, default, lambda text: _within(int(text), lowest, highest), expected)

    def seconds(self, name: str, default: float, highest: float) -> float:
        expected = f"a number from 0.1 to {highest:.0f}"
        return self.parsed(name, default, lambda text: _within(float(text), 0.1, highest), expected)

    def web_url(self, name: str) -> str:
        return self.parsed(name, "", lambda url: str(HttpUrl(url)), "an http or https URL")

    def secret(self, name: str) -> str:
        return self.parsed(name, "", _strong, _STRONG)

    def secrets(self, name: str) -> list[str]:
        return self.each(name, _strong, _STRONG)

    def networks(self, name: str, default: str) -> list[IPv4Network | IPv6Network]:
        def parse(_: str) -> list[IPv4Network | IPv6Network]:
            return [ip_network(word) for word in self.words(name, default) if word != "none"]

        expected = "addresses or networks with commas between, such as 10.0.0.0/8, or none"
        return self.parsed(name, [], parse, expected) if self.text(name) else parse(default)

    def webhook_secrets(self, name: str) -> list[str]:
        expected = "whsec_ and the base64 of 24 to 64 bytes, or several such with commas between"
        return self.each(name, _webhook_secret, expected)

    def countries(self, name: str) -> list[str]:
        return self.each(name, _country, "two-letter ISO 3166 codes with commas between, such as DE,AT")

    def payment_methods(self, name: str) -> list[str]:
        expected = "card, alipay or wechat_pay, with commas between. A unit cannot wait for a method that confirms late"
        return self.parsed(name, ["card"], lambda _: _payment_methods(self.words(name)), expected)

    def time_zone(self, name: str) -> str:
        return self.parsed(name, "UTC", lambda key: ZoneInfo(key).key, "an IANA time zone, such as Europe/Berlin")

    def tracing(self) -> bool:
        """Whether to trace. OpenTelemetry reads its variables itself, and would pass over a wrong one."""
        names = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
        switched_off = self.text("OTEL_SDK_DISABLED").lower() == "true" or self.text("OTEL_TRACES_EXPORTER") == "none"
        if switched_off or not any(map(self.text, names)):
            return False
        if not _is_installed("opentelemetry.exporter.otlp.proto.http"):
            # A platform may set these for all its programs, so they must not keep Seckill from starting.
            logging.getLogger(__name__).warning("An OTLP endpoint is set, but tracing needs seckill[tracing].")
            return False
        for name in names:
            self.web_url(name)
        protocol = "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"
        protocol = protocol if self.text(protocol) else "OTEL_EXPORTER_OTLP_PROTOCOL"
        self.parsed(protocol, 0, ["http/protobuf"].index, "http/protobuf")
        # With a wrong sampler, or none, the SDK would trace every request.
        self.parsed("OTEL_TRACES_SAMPLER", 0, lambda text: _SAMPLERS.index(text.removeprefix("parentbased_")), _SAMPLER)
        self.parsed("OTEL_TRACES_SAMPLER_ARG", 1.0, lambda text: _within(float(text), 0, 1), "a number from 0 to 1")
        os.environ.update({name: self.text(name, default) for name, default in _DEFAULT_SAMPLING.items()})
        return True

    def database(self, name: str) -> dict[str, Any]:
        """Django's settings for the database, or empty ones if this role is not given it."""
        return self.parsed(name, {}, _database, "a URL such as postgresql://user:password@host:5432/database")

    def broker_urls(self, name: str) -> list[str]:
        expected = (
            "URLs such as amqp://user:password@host:5672/vhost, all amqp or all amqps, with no '?', separated by ';'"
        )
        return self.parsed(name, [], _broker_urls, expected)

    def broker_tls(self, urls: list[str], ca_file_name: str) -> dict[str, Any] | bool:
        """Kombu's own default for amqps is to verify nothing."""
        if not urls or not urls[0].startswith("amqps:"):
            return False
        ca_file = self.parsed(ca_file_name, ssl.get_default_verify_paths().cafile, _ca_file, "a PEM file")
        TRANSPORT_ALIASES["amqps"] = "seckill_project.broker_tls:Transport"
        return {"cert_reqs": ssl.CERT_REQUIRED, "ca_certs": ca_file, "server_hostname": None}


N = TypeVar("N", int, float)


def _within(number: N, lowest: float, highest: float) -> N:
    if not lowest <= number <= highest:
        raise ValueError
    return number


def _strong(secret: str) -> str:
    if len(secret.encode()) < MIN_SECRET_BYTES:
        raise ValueError
    return secret


def _webhook_secret(secret: str) -> str:
    prefix, _, encoded = secret.partition("_")
    if prefix != "whsec":
        raise ValueError
    _within(len(base64.b64decode(encoded, validate=True)), 24, 64)
    return secret


def _country(code: str) -> str:
    if not re.fullmatch("[A-Za-z]{2}", code):
        raise ValueError
    return code.upper()


def _payment_methods(names: list[str]) -> list[str]:
    if not names or set(names) - {"card", "alipay", "wechat_pay"}:
        raise ValueError
    return list(dict.fromkeys(names))


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def _ca_file(path: str) -> str:
    ssl.create_default_context(cafile=path)
    return path


def _database(url: str) -> dict[str, Any]:
    """libpq parses it, so that every form of its own works: several hosts, a socket, any parameter."""
    if not url.startswith(("postgres://", "postgresql://")):
        raise ValueError
    options = {name: str(value) for name, value in conninfo_to_dict(url).items()}
    parts = {"NAME": "dbname", "USER": "user", "PASSWORD": "password", "HOST": "host", "PORT": "port"}
    config = {part: options.pop(name, "") for part, name in parts.items()}
    # After a bare "@" in a password, its rest would pass for the host, and appear in every connection error.
    if not config["NAME"] or "@" in config["HOST"] + config["PORT"]:
        raise ValueError
    for port in filter(None, config["PORT"].split(",")):
        _within(int(port), 1, 65535)
    return {
        **config,
        "ENGINE": "common.postgres",
        "CONN_MAX_AGE": None,
        "CONN_HEALTH_CHECKS": True,
        "DISABLE_SERVER_SIDE_CURSORS": True,  # They are session state, which a pooler does not keep.
        "OPTIONS": {"connect_timeout": 3, "application_name": "seckill", **options},
    }


def _broker_urls(text: str) -> list[str]:
    urls = [url.strip() for url in text.split(";") if url.strip()]
    parts = [urlsplit(url) for url in urls]
    if {url.scheme for url in parts} not in ({"amqp"}, {"amqps"}):
        raise ValueError
    # Kombu would take a query for connection options, and `?ssl=1` would drop the check of the certificate.
    if not all(url.hostname and url.port != 0 and not url.query and not url.fragment for url in parts):
        raise ValueError
    return urls
