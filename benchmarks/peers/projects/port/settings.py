import environ

env = environ.Env()

SERVICE_KEY = SECRET_KEY = env.str("PORT_SERVICE_KEY")
BROKER_URL = env.str("SECKILL_BROKER_URL")
ALLOWED_HOSTS = ["127.0.0.1"]
INSTALLED_APPS = ["port"]
MIDDLEWARE: list[str] = []
ROOT_URLCONF = "port.views"
USE_I18N = False
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATABASES = {
    "default": {**env.db_url("SECKILL_ORDERS_DATABASE_URL"), "CONN_MAX_AGE": None},
    "payments": {**env.db_url("SECKILL_PAYMENTS_DATABASE_URL"), "CONN_MAX_AGE": None},
}
