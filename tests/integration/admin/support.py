"""An operator at the admin, and orders in each state, made by the service functions with no workers."""

import html
import json
from decimal import Decimal
from html.parser import HTMLParser

from django.contrib.admin.models import LogEntry
from django.test import Client

from common.messaging.records import Reader
from common.protocol.records import PayRecord, ReverseRecord
from orders.items import catalog
from orders.models import LocalMessage, Order
from orders.outbox import sender
from orders.settling import settlement
from orders.taking import intake
from payments import accounts, charging, reversing
from tests.integration.by_hand import order_for

ORDERS, MESSAGES, ITEMS = "/admin/orders/order/", "/admin/orders/localmessage/", "/admin/orders/goods/"
USERS, LEDGER, SEARCH = "/admin/payments/user/", "/admin/payments/pay/", "/admin/search/"


class _Inputs(HTMLParser):
    def __init__(self):
        super().__init__()
        self.values = {}
        self.select = self.textarea = None

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        unticked = given.get("type") == "checkbox" and "checked" not in given
        if tag == "input" and "name" in given and given.get("type") not in ("submit", "search") and not unticked:
            self.values.setdefault(given["name"], []).append(given.get("value", "on" if "checked" in given else ""))
        elif tag == "select":
            self.select = given["name"]
        elif tag == "textarea":
            self.textarea = given["name"]
        elif tag == "option" and "selected" in given:
            self.values.setdefault(self.select, []).append(given["value"])

    def handle_data(self, data):
        if self.textarea:
            self.values.setdefault(self.textarea, []).append(data.removeprefix("\n"))
            self.textarea = None


def form_of(response):
    """What a browser would send back from this page."""
    inputs = _Inputs()
    inputs.feed(response.text)
    return inputs.values


def notices(response):
    # From the page, because the client mixes up the template contexts of requests made at once.
    return html.unescape(response.text.partition('class="messagelist"')[2].partition("</ul>")[0])


def log():
    return [entry.get_change_message() for entry in LogEntry.objects.order_by("id")]


class Operator(Client):
    def __init__(self, user):
        super().__init__(headers={"host": "localhost"})
        self.user = user
        self.force_login(user)

    def listed(self, url, **parameters):
        response = self.get(url, parameters or None)
        assert response.status_code == 200
        return [str(row) for row in response.context["cl"].result_list]

    def found(self, **parameters):
        """The rows that the one search shows, by list."""
        sections = self.get(SEARCH, parameters).context["sections"]
        return {section.title: [str(row) for row in section.found] for section in sections}

    def choose(self, url, action, *keys, **more):
        return self.post(url, {"action": action, "index": 0, "_selected_action": keys, **more}, follow=True)

    def confirm(self, url, asked, **fields):
        return self.post(url, form_of(asked) | fields, follow=True)

    def edit(self, url, **fields):
        """Open a form, change these fields, and save."""
        return self.confirm(url, self.get(url), **fields)

    def act(self, url, action, *keys, **fields):
        """Choose an action that asks first, and say yes."""
        return self.confirm(url, self.choose(url, action, *keys), **fields)


def item(id=1, stock=10, **terms):
    return catalog.save_item(id, {"name": "Grinder", "price": Decimal("10.00"), **terms}, stock)[0]


def placed(user="ann", goods_id=1, **fields):
    [order] = intake.place_orders([order_for(user_id=user, goods_id=goods_id, **fields)])
    return order["orderSn"]


def decide(order_sn, message="pay:1"):
    """Send what is due, and have payments decide one request. Returns its results."""
    sender.send_due()
    content = LocalMessage.objects.get(message_id=f"{order_sn}:{message}").content
    shape, service = (PayRecord, charging.charge) if "pay" in message else (ReverseRecord, reversing.reverse)
    records, _ = Reader(shape).read([json.dumps(content).encode()])
    return service(records)


def answer(order_sn, message="pay:1"):
    settlement.settle(decide(order_sn, message))
    return order_sn


def paid(user="ann", **fields):
    accounts.top_up(user, Decimal("10.00"))
    return answer(placed(user, **fields))


def declined(user="nobody"):
    return answer(placed(user))


def status(order_sn):
    return Order.objects.get(pk=order_sn).get_status_display()
