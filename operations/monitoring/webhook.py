"""Delivering notices to SECKILL_ALERT_WEBHOOK_URL, in order and at least once."""

import logging
import time
from datetime import timedelta

import orjson
from django.conf import settings
from django.db.models import QuerySet
from django.db.models.functions import Now

from common.databases import ORDERS, StandbyWait, transactional
from common.outbound.posting import Post, post_all
from operations.models import Notice

logger = logging.getLogger(__name__)

CALL_SECONDS = 5.0
LONGEST_PAUSE = timedelta(minutes=1)


def deliver_due() -> None:
    """Stops at the first failure, so that "cleared" never overtakes "started"."""
    undelivered = Notice.objects.filter(deliver_at__isnull=False)
    if not settings.ALERT_WEBHOOK_URL:
        _update(undelivered, deliver_at=None)
        return
    stop_at = time.monotonic() + CALL_SECONDS
    for notice in undelivered.annotate(now=Now()).order_by("id")[:100]:
        if (notice.deliver_at and notice.deliver_at > notice.now) or time.monotonic() > stop_at:
            return
        post = Post(notice.id, _body_of(notice))
        [result] = post_all(settings.ALERT_WEBHOOK_URL, [post], parallel=1, seconds=CALL_SECONDS)
        error = result.error
        retry_at = notice.now + min((notice.now - notice.at) / 2, LONGEST_PAUSE)
        _update(Notice.objects.filter(id=notice.id), deliver_at=retry_at if error else None, last_error=error)
        if error:
            if error != notice.last_error:
                logger.warning("The alert webhook will be called again later: %s", error)
            return


@transactional(ORDERS, wait=StandbyWait.NEVER)
def _update(notices: QuerySet[Notice], **fields: object) -> None:
    notices.update(**fields)


def _body_of(notice: Notice) -> bytes:
    state = "started" if notice.firing else "cleared"
    return orjson.dumps({"id": notice.id, "alert": notice.name, "state": state, "at": notice.at, "text": notice.text})
