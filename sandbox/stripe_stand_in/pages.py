"""What a buyer sees."""

from collections.abc import Mapping

from django.utils.html import format_html, format_html_join

from payments.providers.stripe.amounts import major_units
from sandbox.stripe_stand_in import cards
from sandbox.stripe_stand_in.account import REQUIRED_FIELDS, prices
from sandbox.stripe_stand_in.store import Object

PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{title}</title>
<body style="font: 1.1rem system-ui; max-width: 36rem; margin: 4rem auto; padding: 1rem">
<main><h1>{title}</h1>{content}<p><small>This is Seckill's stand-in for Stripe. No real money moves.</small></p></main>
"""
FORM = """{text}<p role="alert">{error}</p>
<form method="post">{fields}<button style="font: inherit; padding: .6rem 1.2rem">{button}</button></form>{way_back}
"""
FIELD = '<p><label>{}<br><input name="{}" value="{}" {}></label></p>'
CHOICE = '<p><label for="{name}">{label}</label><br><select id="{name}" name="{name}">{options}</select></p>'
WAY_BACK = '<p><a href="{}">Back to the shop</a></p>'

ADDRESS_LABELS = {
    "name": "Name",
    "email": "E-mail",
    "line1": "Address",
    "line2": "Second line",
    "postal_code": "Postal code",
    "city": "City",
    "state": "State",
}
METHOD_LABELS = {"card": "Card", "alipay": "Alipay", "wechat_pay": "WeChat Pay"}
TEST_CARDS = {
    cards.PAYS: "pays",
    cards.DECLINED_LATER: "is declined when it is charged",
    cards.NEEDS_ITS_HOLDER: "pays only with its holder present",
}


def checkout(session: Object, entered: Mapping[str, str] | None = None, error: str = "") -> str:
    """`entered` is what the buyer sent last, if `error` refused it."""
    way_back = format_html(WAY_BACK, session["cancel_url"]) if session["cancel_url"] else ""
    is_setup, entered = session["mode"] == "setup", entered or {}
    if session["status"] != "open":
        done = "This card is saved" if is_setup else "This checkout is paid"
        title = done if session["status"] == "complete" else "This checkout has expired"
        return format_html(PAGE, title=title, content=way_back)
    form = _card_form(session, entered) if is_setup else _payment_form(session, entered)
    content = format_html(FORM, error=error, way_back=way_back, **form)
    return format_html(PAGE, title="Save a card" if is_setup else "Checkout", content=content)


def money(minor_units: int, subject: Object) -> str:
    return f"{major_units(minor_units, subject['currency']):.2f} {subject['currency'].upper()}"


def _card_form(session: Object, entered: Mapping[str, str]) -> dict[str, str]:
    numbers = format_html_join("", "<li><code>{}</code> {}.</li>", TEST_CARDS.items())
    return {
        "text": format_html("<p>{}</p><ul>{}</ul>", session["custom_text"]["submit"]["message"], numbers),
        "fields": format_html(FIELD, "Card number", "number", entered.get("number", cards.PAYS), "required"),
        "button": "Save card",
    }


def _payment_form(session: Object, entered: Mapping[str, str]) -> dict[str, str]:
    fields: list[str] = []
    if asked := session.get("shipping_address_collection"):
        for name, label in ADDRESS_LABELS.items():
            required = "required" if name in REQUIRED_FIELDS else ""
            fields.append(format_html(FIELD, label, name, entered.get(name, ""), required))
        fields.append(_choice("country", "Country", {code: code for code in asked["allowed_countries"]}, entered))
    if (methods := session.get("payment_method_types", ["card"])) != ["card"]:
        fields.append(_choice("method", "Payment method", {each: METHOD_LABELS[each] for each in methods}, entered))
    if len(offered := prices(session)) > 1:
        labels = {code: money(amount, {"currency": code}) for code, amount in offered.items()}
        fields.append(_choice("currency", "Currency", labels, entered))
    lines = (
        (line["quantity"], line["description"], money(line["amount_total"], line)) for line in session["line_items"]
    )
    return {
        "text": format_html_join("", "<p>{} × {}: {}</p>", lines),
        "fields": format_html_join("", "{}", zip(fields)),
        "button": "Pay" if len(offered) > 1 else f"Pay {money(session['amount_total'], session)}",
    }


def _choice(name: str, label: str, labels: Mapping[str, str], entered: Mapping[str, str]) -> str:
    options = (
        (format_html(' value="{}"', value) if value != text else "", " selected" * (entered.get(name) == value), text)
        for value, text in labels.items()
    )
    return format_html(CHOICE, name=name, label=label, options=format_html_join("", "<option{}{}>{}</option>", options))


def returned(order_sn: str) -> str:
    """Stands for the shop's own page."""
    path = f"/api/orders/{order_sn}" if order_sn else "/api/users/{id}/cards/{cardId}"
    content = format_html("<p>A shop would now read <code>{}?wait=30&until=final</code>.</p>", path)
    return format_html(PAGE, title="Back at the shop", content=content)


def not_found() -> str:
    return format_html(PAGE, title="There is no such page", content="")
