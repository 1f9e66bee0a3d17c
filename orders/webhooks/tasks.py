from celery import shared_task
from django.conf import settings

from common.messaging.ticks import Tick
from orders.webhooks import delivery


@shared_task(base=Tick, name="orders.tasks.deliver_webhooks", slow=bool(settings.WEBHOOK_URL))
def deliver_webhooks() -> None:
    delivery.deliver_due()
