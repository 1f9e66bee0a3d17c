"""What a buyer sees."""

from django.utils.html import format_html

from payments.providers.stripe_checkout import major_units
from sandbox.stripe_stand_in.account import Object

PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{title}</title>
<body style="font: 1.1rem system-ui; max-width: 28rem; margin: 4rem auto; padding: 1rem">
<main><h1>{title}</h1>{content}<p><small>This is Seckill's stand-in for Stripe. No real money moves.</small></p></main>
"""
OFFER = """<p>{quantity} × {description}</p>
<form method="post"><button style="font: inherit; padding: .6rem 1.2rem">Pay {amount} {currency}</button></form>
"""
WAY_BACK = '<p><a href="{}">Back to the shop</a></p>'


def checkout(session: Object) -> str:
    way_back = format_html(WAY_BACK, session["cancel_url"]) if session["cancel_url"] else ""
    if session["status"] != "open":
        title = "This checkout is paid" if session["status"] == "complete" else "This checkout has expired"
        return format_html(PAGE, title=title, content=way_back)
    currency = session["currency"].upper()
    amount = f"{major_units(session['amount_total'], currency):.2f}"
    offer = format_html(OFFER, **session["line_items"][0], amount=amount, currency=currency)
    return format_html(PAGE, title="Checkout", content=format_html("{}{}", offer, way_back))


def returned(order_sn: str) -> str:
    """Stands for the shop's own page."""
    content = format_html("<p>A shop would now read <code>/api/orders/{}?wait=30&until=final</code>.</p>", order_sn)
    return format_html(PAGE, title="Back at the shop", content=content)


def not_found() -> str:
    return format_html(PAGE, title="There is no such page", content="")
