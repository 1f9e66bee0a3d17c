"""A page on which to do what Stripe's dashboard and the buyer's bank can: refund, dispute, and pay out."""

import itertools
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal

from django.utils.html import format_html, format_html_join

from payments.providers.base import Refused
from payments.providers.stripe.amounts import minor_units
from sandbox.stripe_stand_in.account import Account
from sandbox.stripe_stand_in.pages import PAGE, money
from sandbox.stripe_stand_in.store import ApiError, Object

PAYMENTS_SHOWN = 20

CONTENT = """<p role="alert">{error}</p>
<form><label>Order number or payment <input name="q" value="{search}"></label> <button>Find</button></form>{payments}
<section><h2>Payouts</h2>{payouts}</section>
"""
PAYMENT = "<section><h2>{} for order <small>{}</small></h2>{}</section>"
ACTIONS = """<form method="post" style="margin: .5rem 0">
<input type="hidden" name="q" value="{}"><input type="hidden" name="id" value="{}">{} {}</form>
"""
BUTTON = '<button name="action" value="{}">{}</button>'
AMOUNT = '<label>Amount <input name="amount" size="8" placeholder="{}"></label>'

LABELS = {
    "refund": "Refund",
    "dispute": "Open a dispute",
    "failed": "Fail the refund",
    "succeeded": "Finish the refund",
    "won": "Win the dispute",
    "lost": "Lose the dispute",
    "pay_out": "Pay out the balance",
    "fail_payout": "Fail the payout",
}
# What can still become of a refund or a dispute, by its status.
NEXT_STATUSES = {
    "pending": ["succeeded", "failed"],
    "succeeded": ["failed"],
    "needs_response": ["won", "lost"],
    "lost": ["won"],
    "won": ["lost"],
}


def page(account: Account, search: str, error: str = "") -> str:
    with account.lock:
        found = ((id, sn) for id, sn in reversed(account.orders_by_payment().items()) if search.strip() in f"{sn} {id}")
        rows = (_payment(account, id, order_sn, search) for id, order_sn in itertools.islice(found, PAYMENTS_SHOWN))
        payments = format_html_join("", PAYMENT, rows) or format_html("<p>{}</p>", "There is no such payment.")
        payouts = _forms(_payouts(account), search)
    content = format_html(CONTENT, error=error, search=search, payments=payments, payouts=payouts)
    return format_html(PAGE, title="Payments", content=content)


def act(account: Account, form: Mapping[str, str]) -> None:
    """Raises ApiError."""
    id, action = form.get("id", ""), form.get("action")
    with account.lock:
        if action == "refund":
            account.refund(id, _amount(form.get("amount", "").strip(), account.get("payment_intent", id)))
        elif action == "dispute" and not account.of_intent("dispute", id):
            account.dispute(id)
        elif action in ("won", "lost") and action in _next_statuses(account.get("dispute", id)):
            account.close_dispute(id, action)
        elif action in ("succeeded", "failed") and action in _next_statuses(account.get("refund", id)):
            account.update_refund(id, action)
        elif action == "pay_out":
            account.pay_out()
        elif action == "fail_payout" and account.get("payout", id)["status"] == "paid":
            account.fail_payout(id)
        else:
            raise ApiError(400, "That cannot be done now.")


def _amount(text: str, intent: Object) -> int | None:
    if not text:
        return None
    try:
        if re.fullmatch(r"[0-9]{1,12}(\.[0-9]{1,2})?", text):
            return minor_units(Decimal(text), intent["currency"].upper())
    except Refused as error:
        raise ApiError(400, f"{error}.") from None
    raise ApiError(400, "The amount must be a number such as 12.50.")


def _next_statuses(subject: Object) -> list[str]:
    return NEXT_STATUSES.get(subject["status"], [])


def _payment(account: Account, intent_id: str, order_sn: str, search: str) -> tuple[str, str, str]:
    intent = account.get("payment_intent", intent_id)
    return money(intent["amount"], intent), order_sn, _forms(_actions(account, intent_id), search)


def _forms(subjects: Iterator[tuple[str, str, list[str]]], search: str) -> str:
    forms = (
        (search, id, text, format_html_join(" ", BUTTON, ((action, LABELS[action]) for action in actions)))
        for id, text, actions in subjects
    )
    return format_html_join("", ACTIONS, forms)


def _payouts(account: Account) -> Iterator[tuple[str, str, list[str]]]:
    yield "", "", ["pay_out"]
    for each in itertools.islice(reversed(account.objects["payout"].values()), PAYMENTS_SHOWN):
        text = f"{each['id']} of {money(each['amount'], each)}: {each['status']}."
        yield each["id"], text, ["fail_payout"] if each["status"] == "paid" else []


def _actions(account: Account, intent_id: str) -> Iterator[tuple[str, str, list[str]]]:
    """For the payment, and for each of its refunds and disputes: its id, what to show, and what can be done."""
    disputes = account.of_intent("dispute", intent_id)
    yield intent_id, format_html(AMOUNT, "the rest"), ["refund"] if disputes else ["refund", "dispute"]
    for each in (*account.of_intent("refund", intent_id), *disputes):
        text = f"{each['object'].capitalize()} of {money(each['amount'], each)}: {each['status']}."
        yield each["id"], text, _next_statuses(each)
