import logging

import environ
import structlog

env = environ.Env()

SECRET_KEY = env.str("RELAYS_SECRET_KEY")
BROKER_URL = env.str("SECKILL_BROKER_URL")
INSTALLED_APPS = ["django_celery_outbox", "jaiminho"]
DATABASES = {"default": {**env.db_url("SECKILL_ORDERS_DATABASE_URL"), "CONN_MAX_AGE": None}}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
USE_I18N = False

# Whatever costs a peer time and adds nothing to durability is off: metrics, logs and signatures.
CELERY_OUTBOX_APP = "relays.publishing.app"
MONITORING_METRICS_ENABLED = False
structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))
JAIMINHO_CONFIG = {
    "PUBLISH_STRATEGY": "keep-order",
    "DELETE_AFTER_SEND": True,
    "SIGN_EVENTS": False,
    "VERIFY_EVENTS_SIGNATURE": False,
}
