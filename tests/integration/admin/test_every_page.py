"""Following every link of the admin, as staff who lack some permission."""

import html
import json
import re
from urllib.parse import urljoin, urlsplit

import pytest
from django.contrib import admin
from django.contrib.auth.models import Permission

from common.protocol import topology
from orders import models as orders
from orders.line import entering, leaving
from payments import models as payments
from tests.integration import by_hand
from tests.integration.admin.support import item

SHIP_TO = {"name": "Ann Vermeer", "line1": "Oudegracht 7", "email": "ann@example.org", "phone": "+31301234567"}
METADATA = {"gift": "for Grandma"}
PRIVATE = [*SHIP_TO.values(), *METADATA.values()]


@pytest.fixture
def shop(databases, settings):
    """An order, an entry, their events in both tables, and dead letters, each with the address."""
    settings.BROKER_URLS, settings.ORDER_EVENTS, settings.WEBHOOK_URL = [], True, "http://127.0.0.1:9/"
    item(1)
    item(2, stock=0, line="waitlist")
    by_hand.fund("ann", "10.00")
    order_sn = by_hand.place_cart("ann", {1: 1}, ship_to=SHIP_TO, metadata=METADATA)
    by_hand.run_until_quiet()
    [entry] = entering.enter([entering.EntryRequest(2, "ann", ship_to=SHIP_TO, metadata=METADATA)])
    leaving.cancel_each([leaving.Departure(entry["entryId"])])
    body = json.dumps({"orderSn": order_sn, "shipTo": SHIP_TO, "metadata": METADATA}).encode()
    for service in (orders, payments):
        service.DeadLetter.objects.create(queue=topology.RESULT.queue, digest="d", body=body, order_sn=order_sn)


def granted(client, permissions):
    client.user.user_permissions.set(permissions)
    return client


def walk(client):
    """Each page that links lead to, by its path. Of one list's many filters, it tries the first that it meets."""
    pages, waiting = {}, ["/admin/"]
    while waiting:
        url = waiting.pop()
        parts = urlsplit(url)
        if (key := parts.path + "?" * bool(parts.query)) in pages or not url.startswith("/admin/"):
            continue
        response = client.get(url, follow=True)
        assert response.status_code == 200, url
        pages[key] = html.unescape(response.getvalue().decode())
        links = re.findall(r'<a [^>]*?href="([^"#]+)', response.getvalue().decode())
        waiting += [urljoin(url, html.unescape(link)) for link in links]
    return pages


def lists_that_tell(pages):
    return {"/".join(path.split("/")[2:4]) for path, text in pages.items() if any(word in text for word in PRIVATE)}


def test_no_page_shows_an_address_without_the_permission(shop, staff):
    assert lists_that_tell(walk(granted(staff("max"), Permission.objects.exclude(codename="view_address")))) == set()


def test_who_may_only_look_is_offered_no_link_that_is_refused_and_sees_addresses_with_the_permission(shop, staff):
    pages = walk(granted(staff("vic"), Permission.objects.filter(codename__startswith="view_")))
    assert {f"/admin/{model._meta.app_label}/{model._meta.model_name}/" for model in admin.site._registry} <= {*pages}
    assert lists_that_tell(pages) >= {
        *(f"orders/{name}" for name in ("order", "entry", "localmessage", "webhook", "deadletter")),
        "payments/deadletter",
    }
