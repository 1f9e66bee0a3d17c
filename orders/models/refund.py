from django.db import models

from common.protocol.refunds import AbstractRefund


class Refund(AbstractRefund):
    """A refund that the shop has asked for, or that payments has told of. It changes only under its order's lock."""

    reported = models.BooleanField(default=False, help_text="Payments has it. Until then, a request asks for it.")
    stray = models.BooleanField(default=False, help_text="It is of a payment on a declined attempt's page.")
    words = models.TextField(null=True, help_text="An outside service's own text for the order's `failureReason`.")
