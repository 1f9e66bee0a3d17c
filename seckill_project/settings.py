"""Django's settings, from SECKILL_* variables. docs/configuration.md describes each."""

from datetime import timedelta

import django_stubs_ext
from django.core.exceptions import ImproperlyConfigured

from common import currency, limits
from common.outbound.discovery import SERVER_URLS
from seckill_project import buyer_keys
from seckill_project.environment import Environment

django_stubs_ext.monkeypatch()  # Lets annotations such as ModelAdmin[Order] run.

_env = Environment()
_DAY = 24 * 3600
_PRIVATE_NETWORKS = "127.0.0.0/8,10.0.0.0/8,172.16.0.0/12,192.168.0.0/16,::1/128,fc00::/7"

# Servers. A role needs only its own; `requirements.py` says which.
DATABASES = {
    "default": _env.database("SECKILL_ORDERS_DATABASE_URL"),
    "payments": _env.database("SECKILL_PAYMENTS_DATABASE_URL"),
}
if DATABASES["default"] and all(
    DATABASES["default"].get(part) == DATABASES["payments"].get(part) for part in ("HOST", "PORT", "NAME")
):
    raise ImproperlyConfigured("SECKILL_PAYMENTS_DATABASE_URL must name another database than the orders one.")
DATABASE_ROUTERS = ["seckill_project.routing.ServiceRouter"]
BROKER_URLS = _env.broker_urls("SECKILL_BROKER_URL")
BROKER_TLS = _env.broker_tls(BROKER_URLS, "SECKILL_BROKER_CA_FILE")
MISSING_SERVERS = not any(_env.text(name) for name in SERVER_URLS)

# The sale.
CLOSE_DELAY_MS = round(_env.seconds("SECKILL_CLOSE_DELAY_SECONDS", 60, 30 * _DAY) * 1000)
REPLY_TIMEOUT_SECONDS = _env.seconds("SECKILL_REPLY_TIMEOUT_SECONDS", 30, _DAY)
RECORDS_PER_MESSAGE = _env.integer("SECKILL_RECORDS_PER_MESSAGE", 500, 1, 2000)
BUYER_MAX_LINE_ITEMS = _env.integer("SECKILL_BUYER_MAX_LINE_ITEMS", 1, 1, limits.MAX_LINE_ITEMS)
DRAND_URL = _env.web_url("SECKILL_DRAND_URL").rstrip("/")

# Events.
ORDER_EVENTS = _env.flag("SECKILL_ORDER_EVENTS")
WEBHOOK_URL = _env.web_url("SECKILL_WEBHOOK_URL")
WEBHOOK_SECRETS = _env.webhook_secrets("SECKILL_WEBHOOK_SECRET")
WEBHOOK_CONCURRENCY = _env.integer("SECKILL_WEBHOOK_CONCURRENCY", 16, 1, 256)
if WEBHOOK_URL and not WEBHOOK_SECRETS:
    raise ImproperlyConfigured("SECKILL_WEBHOOK_SECRET must be set along with SECKILL_WEBHOOK_URL.")

# Checkout.
CURRENCY = _env.parsed("SECKILL_CURRENCY", None, currency.parse, currency.EXPECTED)
PAYMENT_PROVIDER = _env.text("SECKILL_PAYMENT_PROVIDER", "balance")
PAY_WITHIN_MS = round(_env.seconds("SECKILL_PAY_WITHIN_SECONDS", 900, 30 * _DAY) * 1000)
CHECKOUT_RETURN_URL = _env.text("SECKILL_CHECKOUT_RETURN_URL")
CARD_RETURN_URL = _env.web_url("SECKILL_CARD_RETURN_URL")
CARD_TERMS = _env.text(
    "SECKILL_CARD_TERMS",
    "When you order with this card, or an entry with it wins, we charge it the price and the shipping that you were "
    "shown, at once and without asking again. Saving it costs nothing, and you can have it removed at any time.",
)
if len(CARD_TERMS) > 1200:
    raise ImproperlyConfigured("SECKILL_CARD_TERMS must have at most 1,200 characters.")
SHIP_TO_COUNTRIES = _env.countries("SECKILL_SHIP_TO_COUNTRIES")
PROVIDER_CALLS_PER_SECOND = _env.integer("SECKILL_PROVIDER_CALLS_PER_SECOND", 25, 1, 10_000)
REFUND_DOUBT_SECONDS = _env.seconds("SECKILL_REFUND_DOUBT_SECONDS", _DAY, 30 * _DAY)
PROVIDER_POLL_SECONDS = _env.seconds("SECKILL_PROVIDER_POLL_SECONDS", 60, _DAY)
STRIPE_SECRET_KEY = _env.text("SECKILL_STRIPE_SECRET_KEY")
STRIPE_WEBHOOK_SECRET = _env.text("SECKILL_STRIPE_WEBHOOK_SECRET")
STRIPE_API_BASE = _env.web_url("SECKILL_STRIPE_API_BASE").rstrip("/")
STRIPE_LOCAL_CURRENCY = _env.flag("SECKILL_STRIPE_LOCAL_CURRENCY")
STRIPE_PAYMENT_METHODS = _env.payment_methods("SECKILL_STRIPE_PAYMENT_METHODS")

# The API.
SERVICE_KEYS = [key.encode() for key in _env.secrets("SECKILL_SERVICE_KEY")]
JWT_SECRET = _env.secret("SECKILL_JWT_SECRET")
JWT_KEYS = buyer_keys.fixed_keys(_env)
JWT_AUDIENCES = _env.words("SECKILL_JWT_AUDIENCE")
JWT_ISSUER = _env.text("SECKILL_JWT_ISSUER") or None
JWT_JWKS_URL = buyer_keys.jwks_url(_env)
CORS_ORIGINS = [origin.rstrip("/") for origin in _env.words("SECKILL_CORS_ORIGINS")]
IDLE_CONNECTION_SECONDS = _env.seconds("SECKILL_IDLE_CONNECTION_SECONDS", limits.IDLE_CONNECTION_SECONDS, _DAY)
INTAKE_QUEUE_SIZE = _env.integer("SECKILL_INTAKE_QUEUE_SIZE", 10_000, 1, 1_000_000)
BUYER_REQUESTS_PER_SECOND = _env.integer("SECKILL_BUYER_REQUESTS_PER_SECOND", 100, 0, 1_000_000)

# Operations.
TIME_ZONE = _env.time_zone("SECKILL_TIME_ZONE")  # For staff. Database connections still return UTC.
RETENTION_DAYS = _env.integer("SECKILL_RETENTION_DAYS", 7, 0, 36_500)
ALERT_WEBHOOK_URL = _env.web_url("SECKILL_ALERT_WEBHOOK_URL")
HEARTBEAT_URL = _env.web_url("SECKILL_HEARTBEAT_URL")
TRACING = _env.tracing()
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"lines": {"()": "common.startup.logs.formatter", "as_json": _env.flag("SECKILL_LOG_JSON")}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "lines"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    # Django would log every refusal, and mail every failure.
    "loggers": {"django": {"handlers": [], "level": "WARNING"}, "django.request": {"level": "ERROR"}},
}

# The admin. API callers prove themselves by token, so hosts and cookies concern the admin alone.
SECRET_KEY = _env.secret("SECKILL_SECRET_KEY")
HAS_SECRET_KEY = bool(SECRET_KEY)
ALLOWED_HOSTS = _env.words("SECKILL_ALLOWED_HOSTS", "localhost,127.0.0.1,[::1]")
if _env.flag("SECKILL_BEHIND_HTTPS_PROXY"):
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_REDIRECT_EXEMPT = [r"^api/", r"^readyz$", r"^metrics$"]
    SECURE_HSTS_SECONDS = 365 * _DAY
TRUSTED_PROXIES = _env.networks("SECKILL_TRUSTED_PROXIES", _PRIVATE_NETWORKS)
SILENCED_SYSTEM_CHECKS = [
    "models.W035",  # Both services have a table of this name, each in its own database.
    "security.W005",  # HSTS for subdomains, and preloading it, are their owner's decisions.
    "security.W021",
]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 12}},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
AUTHENTICATION_BACKENDS = ["axes.backends.AxesStandaloneBackend", "django.contrib.auth.backends.ModelBackend"]
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=15)
# By the pair, so that a stranger cannot lock staff out of a running sale.
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_CLIENT_IP_CALLABLE = "seckill_project.logins.client_address"
AXES_COOLOFF_MESSAGE = "Too many failed logins. Try again in 15 minutes."
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False
AXES_RESET_ON_SUCCESS = True
AXES_DISABLE_ACCESS_LOG = True  # Nothing would ever purge it.
AXES_VERBOSE = False

INSTALLED_APPS = [
    # These come before Django's own apps, whose `runserver` and admin templates they override.
    "seckill_project",
    "sandbox",
    "operations",
    "orders",
    "payments",
    "django.contrib.admin.apps.SimpleAdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "axes",
    "django_celery_beat",
    "drf_spectacular_sidecar",  # Only the files of Swagger UI, for /api/docs.
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "seckill_project.middleware.ProblemsMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "operations.admin.links.without_dead_links",
    "axes.middleware.AxesMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
ROOT_URLCONF = "seckill_project.urls"
STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True  # Straight from the packages: there is no collectstatic step to forget.
DATA_UPLOAD_MAX_MEMORY_SIZE = 64 * limits.MAX_BODY_BYTES
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
USE_I18N = False
