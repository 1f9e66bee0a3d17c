"""The web application: the hot routes on the event loop, in front of Django on a few threads."""

import gc
import os
import sys
from typing import Any

from a2wsgi import WSGIMiddleware
from django.conf import settings
from django.core.wsgi import get_wsgi_application

from common.postgres.deadline import use_role_deadline
from common.web.front import Front
from common.web.rsgi import Rsgi
from seckill_project.serving import end_with_parent

DJANGO_THREADS = 8  # Each may hold a connection to each database.


def build() -> Front:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "seckill_project.settings")
    wsgi: Any = get_wsgi_application()
    from orders.web import hot  # Needs the models, which Django has only now loaded.

    use_role_deadline()
    end_with_parent()
    # A batch keeps thousands of objects alive, which the default threshold would scan again and again.
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)
    # Intake needs the interpreter back after every statement, and holds the item's lock while it waits.
    sys.setswitchinterval(0.0005)
    return Front(hot.ROUTES, WSGIMiddleware(wsgi, workers=DJANGO_THREADS), settings.CORS_ORIGINS)


application = build()
on_granian = Rsgi(application)
