"""An outage is a 503 on every page, also where it strikes before the view: the session is in the database."""

import logging

from django.http import HttpRequest, HttpResponse
from django.utils.deprecation import MiddlewareMixin

from common.databases import UNAVAILABLE

logger = logging.getLogger(__name__)

# Not a template, whose context would ask the database who is logged in.
OUTAGE_PAGE = """<!DOCTYPE html>
<html lang="en"><meta name="viewport" content="width=device-width"><title>Not available</title>
<h1>Not available</h1>
<p>The database is unavailable. Try again shortly. <code>seckill status</code> names the cause.</p>
</html>"""


class ProblemsMiddleware(MiddlewareMixin):
    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if not isinstance(error, UNAVAILABLE):
            return None
        logger.warning("%s %r gets 503: %s", request.method, request.path, error)
        return HttpResponse(OUTAGE_PAGE, status=503, headers={"Retry-After": "5", "Cache-Control": "no-store"})
