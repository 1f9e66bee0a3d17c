"""Distinct names for the lists whose models have the same name, or whose model is not ours."""

from django.contrib.auth.models import User as Staff

from orders.models import DeadLetter as OrdersDeadLetter
from payments.models import DeadLetter as PaymentsDeadLetter
from payments.models import User as Buyer

for model, one, several in (
    (Staff, "staff member", "staff"),
    (Buyer, "buyer", "buyers"),
    (OrdersDeadLetter, "dead letter of orders", "dead letters of orders"),
    (PaymentsDeadLetter, "dead letter of payments", "dead letters of payments"),
):
    model._meta.verbose_name, model._meta.verbose_name_plural = one, several
