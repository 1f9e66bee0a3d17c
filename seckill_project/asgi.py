"""The web application: the API on the event loop, and the admin on a few threads."""

import gc
import os
import sys
from typing import Any

from django.conf import settings
from django.core.wsgi import get_wsgi_application

from common.postgres.deadline import use_role_deadline
from seckill_project.serving import end_with_parent


def build() -> Any:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "seckill_project.settings")
    # Loading, and later each batch, keeps thousands of objects alive. The default would scan them again and again.
    gc.set_threshold(50_000, 10, 10)
    wsgi: Any = get_wsgi_application()
    # These need the settings and the models, which Django has only now loaded.
    from common.web import tokens
    from common.web.django_pages import DjangoPages
    from common.web.front import Application
    from payments import notifications
    from seckill_project.api import SERVED

    notifications.prepare()
    tokens.configured()  # Starts to fetch an identity provider's keys.
    use_role_deadline()
    end_with_parent()
    gc.freeze()
    # Intake needs the interpreter back after every statement, and holds the item's lock while it waits.
    sys.setswitchinterval(0.0005)
    return Application(SERVED, DjangoPages(wsgi), settings.CORS_ORIGINS)


application = build()
