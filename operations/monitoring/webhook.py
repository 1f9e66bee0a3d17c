"""Delivering notices to SECKILL_ALERT_WEBHOOK_URL, in order and at least once."""

import base64
import http.client
import logging
import queue
import threading
import time
import urllib.request
from datetime import timedelta
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

import orjson
from django.conf import settings
from django.db.models.functions import Now

from common.logs import without_secrets
from operations.models import Notice

logger = logging.getLogger(__name__)

CALL_SECONDS = 5.0
LONGEST_PAUSE = timedelta(minutes=1)


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A followed redirect would become a GET without the notice, and its 200 would pass for delivery."""

    def redirect_request(self, *args: Any, **kwargs: Any) -> None:
        return None


def deliver_due() -> None:
    """Stops at the first failure, so that "cleared" never overtakes "started"."""
    undelivered = Notice.objects.filter(deliver_at__isnull=False)
    if not settings.ALERT_WEBHOOK_URL:
        undelivered.update(deliver_at=None)
        return
    stop_at = time.monotonic() + CALL_SECONDS
    for notice in undelivered.annotate(now=Now()).order_by("id")[:100]:
        if (notice.deliver_at and notice.deliver_at > notice.now) or time.monotonic() > stop_at:
            return
        error = _post_within_deadline(_body_of(notice))
        # The pause grows, so that a dead webhook does not keep a worker from settling orders.
        retry_at = notice.now + min((notice.now - notice.at) / 2, LONGEST_PAUSE)
        Notice.objects.filter(id=notice.id).update(deliver_at=retry_at if error else None, last_error=error)
        if error:
            if error != notice.last_error:
                logger.warning("The alert webhook will be called again later: %s", error)
            return


def _body_of(notice: Notice) -> bytes:
    state = "started" if notice.firing else "cleared"
    return orjson.dumps({"id": notice.id, "alert": notice.name, "state": state, "at": notice.at, "text": notice.text})


def _post_within_deadline(body: bytes) -> str | None:
    """None, or what went wrong. A socket's timeout alone bounds neither a name look-up nor a trickling answer."""
    outcome: queue.SimpleQueue[str | None] = queue.SimpleQueue()
    threading.Thread(target=lambda: outcome.put(_post(body)), name="webhook", daemon=True).start()
    try:
        return outcome.get(timeout=CALL_SECONDS)
    except queue.Empty:
        return f"no answer within {CALL_SECONDS:g} s"


def _post(body: bytes) -> str | None:
    url = urlsplit(settings.ALERT_WEBHOOK_URL)
    headers = {"Content-Type": "application/json", "User-Agent": "seckill"}
    credentials, _, host = url.netloc.rpartition("@")
    if credentials:
        headers["Authorization"] = f"Basic {base64.b64encode(unquote_to_bytes(credentials)).decode()}"
    request = urllib.request.Request(url._replace(netloc=host).geturl(), body, headers)
    try:
        urllib.request.build_opener(_NoRedirects).open(request, timeout=2 * CALL_SECONDS).close()
    except (OSError, http.client.HTTPException) as error:
        return without_secrets(str(error) or type(error).__name__)
    return None
