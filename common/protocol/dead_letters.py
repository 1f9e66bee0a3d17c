"""The dead letters of both services, whose records are each about one order."""

from django.db import models

from common.messaging.dead_letters import AbstractDeadLetter


class AbstractOrderDeadLetter(AbstractDeadLetter):
    key_field = "order_sn"

    order_sn = models.UUIDField(null=True, db_index=True)

    class Meta(AbstractDeadLetter.Meta):
        abstract = True
