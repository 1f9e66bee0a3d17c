import re
from datetime import timedelta
from decimal import Decimal

import pytest
from django.contrib import admin
from django.db import connections
from django.db.models.functions import Now
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.urls import reverse
from django_celery_beat.models import PeriodicTask

from benchmarks import history
from common.messaging import dead_letters
from common.messaging.records import Rejected
from operations.admin import paging
from operations.audit import audit
from operations.monitoring.database_facts import orders_facts
from orders import models as orders
from orders.settling import changes
from orders.taking import intake
from payments import accounts
from payments import models as payments
from tests.integration.admin.support import ITEMS, LEDGER, MESSAGES, ORDERS, USERS, declined, item, paid, placed
from tests.integration.by_hand import order_for

MARKUP = "<script>alert(1)</script>"
SALE_MODELS = [
    *(orders.Goods, orders.StockMovement, orders.Order, orders.LocalMessage, orders.DeadLetter),
    *(payments.User, payments.Pay, payments.DeadLetter),
]


def url_of(model, page, *args):
    return reverse(f"admin:{model._meta.app_label}_{model._meta.model_name}_{page}", args=args)


def one_of_everything():
    item(name=MARKUP)
    accounts.open_accounts([accounts.NewAccount(MARKUP, MARKUP, Decimal(0))])
    order_sn = paid(MARKUP, reference=MARKUP)
    for model in (orders.DeadLetter, payments.DeadLetter):
        dead_letters.keep(model, "order.pay.queue", [Rejected(MARKUP.encode() + b"\xff\0", MARKUP, order_sn)])


def pages(operator, url):
    while url:
        response = operator.get(url)
        yield response
        url = (next_url := response.context["cl"].next_url) and url.partition("?")[0] + next_url


def keys(responses):
    return [row.pk for response in responses for row in response.context["cl"].result_list]


def test_every_list_and_page_shows_strangers_text_as_text_and_counts_nothing(operator):
    one_of_everything()
    for model in SALE_MODELS:
        with CaptureQueriesContext(connections[model.objects.db]) as queries:
            listing = operator.get(url_of(model, "changelist"), {"_facets": "", "o": "3"})
        assert not [query for query in queries if "COUNT(" in query["sql"]]
        detail = operator.get(re.search(r'href="([^"]*/change/)', listing.text.partition("result_list")[2])[1])
        for response in (listing, detail):
            assert response.status_code == 200
            assert MARKUP not in response.text
        assert "&lt;script&gt;" in detail.text


def test_a_dead_letters_body_is_spelt_out_and_a_huge_one_is_cut(operator):
    dead_letters.keep(orders.DeadLetter, "q", [Rejected("茶".encode() + b"\xff\0" + b"x" * 1_000_000, "bad")])
    page = operator.get(url_of(orders.DeadLetter, "change", orders.DeadLetter.objects.get().pk)).text
    assert r"茶\xff\x00xxx" in page
    assert "The first 20,000 of 1,000,005 bytes" in page
    assert len(page) < 100_000


def test_no_form_deletes_a_row_or_writes_one_but_an_items_terms(operator):
    one_of_everything()
    for model in SALE_MODELS:
        key = admin.utils.quote(model.objects.first().pk)
        assert operator.post(url_of(model, "delete", key), {"post": "yes"}).status_code == 403
        assert "delete_selected" not in operator.get(url_of(model, "changelist")).text
        if model is not orders.Goods:
            assert operator.post(url_of(model, "change", key), {"status": 3, "balance": 9}).status_code == 403
        if model not in (orders.Goods, payments.User):
            assert operator.post(url_of(model, "add"), {}).status_code == 403


def test_lists_need_a_login_and_their_own_permission(clerk):
    assert "/admin/login/" in Client(headers={"host": "localhost"}).get(f"{LEDGER}export/").url
    viewer = clerk("orders.view_order")
    assert viewer.get(ORDERS).status_code == 200
    assert [viewer.get(url).status_code for url in (USERS, LEDGER, f"{LEDGER}export/?download=1")] == [403] * 3


def test_search_is_exact_by_order_number_user_and_message_id(operator):
    item()
    ann, anna = paid("ann"), declined("anna")
    for term in ("ann", ann, f" {ann.upper()} ", f"{ann}:pay:1"):
        assert operator.listed(ORDERS, q=term) == [ann]
        assert operator.listed(MESSAGES, q=term) == [f"{ann}:pay:1"]
        assert operator.listed(USERS, q=term) == ["ann"]
        assert [entry.split()[0] for entry in operator.listed(LEDGER, q=term)][:1] == ["Charge"]
    assert operator.listed(MESSAGES, q="anna") == [f"{anna}:delay:1", f"{anna}:pay:1"]
    assert operator.listed(MESSAGES, q=f"{anna}:delay:1") == [f"{anna}:delay:1"]
    for url in (ORDERS, MESSAGES, USERS, LEDGER):
        for term in ("an", ann[:20], "%", "9" * 30):
            assert operator.listed(url, q=term) == []
    assert operator.listed(ITEMS, q="grind") == operator.listed(ITEMS, q="1") == ["1: Grinder"]


def test_a_user_whose_id_is_a_uuid_is_found(operator):
    item()
    user = "0b0e7f52-5c2d-4a53-9d0c-6f1f0c8f7a11"
    order_sn = placed(user)
    assert operator.listed(ORDERS, q=user) == [order_sn]
    assert operator.listed(MESSAGES, q=user) == [f"{order_sn}:pay:1"]


def test_filters(operator):
    item(1), item(2)
    sold, failed, pending = paid(), declined(), placed(goods_id=2)
    assert operator.listed(ORDERS, minutes=5) == [pending, failed, sold]
    assert [operator.listed(ORDERS, status__exact=status) for status in range(4)] == [[pending], [sold], [failed], []]
    assert operator.listed(ORDERS, goods__id__exact=2) == [pending]
    assert operator.listed(MESSAGES, status__exact=3) == [f"{failed}:pay:1"]
    assert operator.listed(MESSAGES, status__exact=0, business_type__exact="pay") == [f"{pending}:pay:1"]
    assert [entry.split()[0] for entry in operator.listed(LEDGER, trantype__exact=4)] == ["Top-up"]


@pytest.mark.parametrize(
    "address",
    [
        f"{ORDERS}?after=x",
        f"{ORDERS}?status__exact=x",
        f"{ORDERS}?status__exact=",
        f"{ORDERS}?minutes={'9' * 18}",
        f"{ORDERS}?q=%00",
        f"{ORDERS}nonsense/change/",
        f"{MESSAGES}?after={'9' * 30}",
        f"{USERS}?after=%00",
        f"{USERS}%00/change/",
    ],
)
def test_a_mangled_address_is_no_server_error(operator, address):
    assert operator.get(address, follow=True).status_code in (200, 400)


def test_paging_gives_every_row_once_however_it_is_found(operator, databases, monkeypatch):
    history.fill(databases.env, 450)
    assert audit().as_dict()["findings"] == []
    monkeypatch.setattr(paging, "WINDOW_ROWS", 70)
    newest_first = orders.Order.objects.order_by("-pk").values_list("pk", flat=True)
    assert keys(pages(operator, ORDERS)) == list(newest_first)
    assert keys(pages(operator, f"{ORDERS}?status__exact=1")) == list(newest_first.filter(status=1))
    assert keys(pages(operator, USERS)) == sorted(payments.User.objects.values_list("pk", flat=True))
    assert operator.listed(ORDERS, minutes=60) == []
    orders.LocalMessage.objects.filter(status=2).update(status=5)
    stuck = orders.LocalMessage.objects.filter(status=5).order_by("-pk").values_list("pk", flat=True)
    assert keys(pages(operator, f"{MESSAGES}?status__exact=5")) == list(stuck)


def test_a_scan_that_runs_out_of_time_says_so_and_goes_on_where_it_stopped(operator, databases, monkeypatch):
    history.fill(databases.env, 300)
    monkeypatch.setattr(paging, "WINDOW_ROWS", 100)
    monkeypatch.setattr(paging, "SCAN_SECONDS", 0)
    first, *later = pages(operator, f"{ORDERS}?goods__id__exact={history.FIRST_ITEM}")
    assert keys([first]) == []
    assert "There may be more" in first.text
    assert "Look further" in first.text
    assert len(set(keys(later))) == len(keys(later)) == 30
    # What an index finds is never cut short.
    assert len(operator.listed(ORDERS, q="old000000000")) == 4
    assert len(operator.listed(ORDERS, status__exact=5)) == 3


def test_the_schedule_can_be_switched_off_but_runs_nothing_new(operator):
    front = operator.get("/admin/django_celery_beat/").text
    assert "| Seckill</title>" in front
    assert not re.search("Solar|Crontab|Clocked", front)
    assert operator.get("/admin/django_celery_beat/periodictask/add/").status_code == 403
    task = PeriodicTask.objects.first()
    url = f"/admin/django_celery_beat/periodictask/{task.pk}/change/"
    try:
        assert operator.edit(url, enabled="", task="other").redirect_chain
        assert PeriodicTask.objects.values_list("enabled", "task").get(pk=task.pk) == (False, task.task)
    finally:
        task.save()


def test_no_two_lists_have_one_name():
    names = [str(model._meta.verbose_name_plural) for model in admin.site._registry]
    assert len(names) == len(set(names))


def test_each_order_of_a_shared_message_finds_it_and_is_found_by_it(operator):
    item()
    ann, bob, cat = (order["orderSn"] for order in intake.place_orders([order_for(1, u) for u in "abc"]))
    shared = orders.LocalMessage.objects.get()
    for term in (cat, f"{cat}:pay:1", "c"):
        assert operator.listed(MESSAGES, q=term) == [shared.message_id]
    assert operator.listed(ORDERS, message=shared.pk) == [cat, bob, ann]
    assert operator.listed(ORDERS, trouble="stuck") == []

    changes.cancel([ann])
    orders.LocalMessage.objects.filter(pk=shared.pk).update(created_time=Now() - timedelta(hours=1))
    assert "pay requests of 3 orders, 2 unanswered" in operator.get(MESSAGES).text
    assert operator.listed(ORDERS, trouble="stuck") == [cat, bob]
    assert orders_facts().unsent.oldest_order_sn in (bob, cat)
    operator.choose(MESSAGES, "replay", shared.pk)
    assert "olga (message pays:1): Replayed." in operator.get(f"{ORDERS}{cat}/change/").text


def test_a_buyers_exact_id_is_found_although_the_scan_for_names_gives_up(operator, monkeypatch):
    people = [("a", "Zoe Lee"), ("b", ""), ("c", ""), ("y", "Zoe Ng"), ("zoe", "")]
    accounts.open_accounts([accounts.NewAccount(id, name, Decimal(0)) for id, name in people])
    monkeypatch.setattr(paging, "WINDOW_ROWS", 2)
    monkeypatch.setattr(paging, "SCAN_SECONDS", 0)
    assert operator.listed(USERS, q="zoe") == ["zoe", "a"]
    assert keys(pages(operator, f"{USERS}?q=zoe")) == ["zoe", "a", "y"]
    assert operator.listed(USERS, user_id="zoe") == ["zoe"]
