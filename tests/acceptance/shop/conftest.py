import httpx
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.acceptance.shop import support
from tests.harness.system import system_factory


@pytest.fixture(scope="package")
def shop(servers, django_db_setup):
    """Every role, and a second web process."""
    with system_factory(servers) as start:
        system = start(
            roles=["web", "web", "outbox", "orders", "payments", "beat"],
            service_key=f"{support.NEW_KEY}, {support.OLD_KEY}",
            jwt_secret=support.JWT_SECRET,
            cors_origins=f"{support.ORIGIN}/",
            order_events=True,
            close_delay_seconds=3600,
        )
        yield system
        system.assert_balanced()
        for web in system.stack.instances("web"):
            assert "Traceback" not in web.output()


@pytest.fixture
def api(shop):
    return shop.api


@pytest.fixture(scope="package")
def anonymous(shop):
    with httpx.Client(base_url=shop.url, timeout=60, trust_env=False) as client:
        yield client


@pytest.fixture(scope="package")
def private_key():
    return rsa.generate_private_key(65537, 2048)


@pytest.fixture(scope="package")
def strict(shop, private_key):
    """A client of one more web process: public-key tokens, the old key retired, no CORS, and tight limits."""
    settings = {
        "SECKILL_SERVICE_KEY": support.NEW_KEY,
        "SECKILL_JWT_SECRET": "",
        "SECKILL_JWT_PUBLIC_KEY": support.public_pem(private_key),
        "SECKILL_JWT_AUDIENCE": "seckill",
        "SECKILL_CORS_ORIGINS": "",
        "SECKILL_SHIP_TO_COUNTRIES": "AT,DE",
        "SECKILL_INTAKE_QUEUE_SIZE": "5",
        "SECKILL_BUYER_REQUESTS_PER_SECOND": "2",
    }
    with support.another_web(shop, "serve", "--port", env=settings) as client:
        yield client
