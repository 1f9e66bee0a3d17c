"""What a buyer sees."""

from django.utils.html import format_html, format_html_join

from payments.providers.stripe_checkout import major_units
from sandbox.stripe_stand_in.account import Object

PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{title}</title>
<body style="font: 1.1rem system-ui; max-width: 36rem; margin: 4rem auto; padding: 1rem">
<main><h1>{title}</h1>{content}<p><small>This is Seckill's stand-in for Stripe. No real money moves.</small></p></main>
"""
OFFER = """{lines}
<form method="post">{address}<button style="font: inherit; padding: .6rem 1.2rem">Pay {total}</button></form>
"""
FIELD = '<p><label>{}<br><input name="{}" {}></label></p>'
FIELDS = [
    ("Name", "name", "required"),
    ("E-mail", "email", "required"),
    ("Address", "line1", "required"),
    ("Second line", "line2", ""),
    ("Postal code", "postal_code", ""),
    ("City", "city", "required"),
    ("State", "state", ""),
]
COUNTRY = '<p><label for="country">Country</label><br><select id="country" name="country">{}</select></p>'
WAY_BACK = '<p><a href="{}">Back to the shop</a></p>'


def checkout(session: Object) -> str:
    way_back = format_html(WAY_BACK, session["cancel_url"]) if session["cancel_url"] else ""
    if session["status"] != "open":
        title = "This checkout is paid" if session["status"] == "complete" else "This checkout has expired"
        return format_html(PAGE, title=title, content=way_back)
    lines = format_html_join("", "<p>{quantity} × {description}</p>", session["line_items"])
    offer = format_html(
        OFFER, lines=lines, address=_address_form(session), total=money(session["amount_total"], session)
    )
    return format_html(PAGE, title="Checkout", content=format_html("{}{}", offer, way_back))


def money(minor_units: int, subject: Object) -> str:
    return f"{major_units(minor_units, subject['currency']):.2f} {subject['currency'].upper()}"


def _address_form(session: Object) -> str:
    if not (asked := session.get("shipping_address_collection")):
        return ""
    countries = format_html_join("", "<option>{}</option>", zip(asked["allowed_countries"]))
    return format_html("{}{}", format_html_join("", FIELD, FIELDS), format_html(COUNTRY, countries))


def returned(order_sn: str) -> str:
    """Stands for the shop's own page."""
    content = format_html("<p>A shop would now read <code>/api/orders/{}?wait=30&until=final</code>.</p>", order_sn)
    return format_html(PAGE, title="Back at the shop", content=content)


def not_found() -> str:
    return format_html(PAGE, title="There is no such page", content="")
