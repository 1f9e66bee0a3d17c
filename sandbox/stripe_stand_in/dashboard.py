"""A page on which to do what Stripe's dashboard and the buyer's bank can: refund, fail a refund, and dispute."""

import itertools
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal

from django.utils.html import format_html, format_html_join

from payments.providers.base import Refused
from payments.providers.stripe_checkout import minor_units
from sandbox.stripe_stand_in.account import Account, ApiError, Object
from sandbox.stripe_stand_in.pages import PAGE, money

PAYMENTS_SHOWN = 20

CONTENT = """<p role="alert">{error}</p>
<form><label>Order number or payment <input name="q" value="{search}"></label> <button>Find</button></form>{payments}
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
        paid = (each for each in reversed(account.objects["checkout.session"].values()) if each["payment_intent"])
        found = (each for each in paid if search.strip() in f"{each['client_reference_id']} {each['payment_intent']}")
        rows = (_payment(account, session, search) for session in itertools.islice(found, PAYMENTS_SHOWN))
        payments = format_html_join("", PAYMENT, rows) or format_html("<p>{}</p>", "There is no such payment.")
    return format_html(
        PAGE, title="Payments", content=format_html(CONTENT, error=error, search=search, payments=payments)
    )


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


def _payment(account: Account, session: Object, search: str) -> tuple[str, str, str]:
    forms = (
        (search, id, text, format_html_join(" ", BUTTON, ((action, LABELS[action]) for action in actions)))
        for id, text, actions in _actions(account, session["payment_intent"])
    )
    return money(session["amount_total"], session), session["client_reference_id"], format_html_join("", ACTIONS, forms)


def _actions(account: Account, intent_id: str) -> Iterator[tuple[str, str, list[str]]]:
    """For the payment, and for each of its refunds and disputes: its id, what to show, and what can be done."""
    disputes = account.of_intent("dispute", intent_id)
    yield intent_id, format_html(AMOUNT, "the rest"), ["refund"] if disputes else ["refund", "dispute"]
    for each in (*account.of_intent("refund", intent_id), *disputes):
        text = f"{each['object'].capitalize()} of {money(each['amount'], each)}: {each['status']}."
        yield each["id"], text, _next_statuses(each)
