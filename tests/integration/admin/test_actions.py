from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from django.contrib.admin.models import LogEntry
from django.db import connections

from common.messaging import dead_letters
from common.messaging.records import Rejected
from operations.audit import audit
from orders import models as orders
from orders.items import catalog
from orders.models import Goods, LocalMessage
from payments import accounts
from payments import models as payments
from tests.integration.admin.questions import agree
from tests.integration.admin.support import (
    ITEMS,
    LEDGER,
    MESSAGES,
    ORDERS,
    USERS,
    Operator,
    answer,
    declined,
    form_of,
    item,
    log,
    notices,
    paid,
    placed,
    status,
)

ITEM = f"{ITEMS}1/change/"


def counts():
    return Goods.objects.values_list("stock", "frozen_stock", "sold").get(id=1)


def balance(user="ann"):
    return payments.User.objects.get(id=user).balance


def test_cancel_asks_first_and_a_refusal_spares_the_other_orders(operator):
    item()
    sold, failed, pending = paid(), declined(), placed()
    asked = operator.choose(ORDERS, "cancel", sold, failed, pending)
    assert "Cancel 3 orders?" in asked.text
    assert (status(failed), log()) == ("pay_failed", [])
    said = notices(operator.confirm(ORDERS, asked))
    assert [status(sn) for sn in (sold, failed, pending)] == ["paid", "closed", "reversing"]
    assert "done for 2 orders" in said
    assert f"({sold}). The order is paid and cannot be cancelled now." in said
    assert "Already done" in notices(operator.confirm(ORDERS, asked))
    assert log() == ["Cancelled."] * 2
    assert audit().balanced


@pytest.mark.parametrize(("fields", "units"), [({}, (9, 0, 1)), ({"restock": "on"}, (10, 0, 0))])
def test_refund_restocks_only_if_asked(operator, fields, units):
    item()
    order_sn = paid()
    operator.act(ORDERS, "refund", order_sn, **fields)
    answer(order_sn, "reverse:1")
    assert (status(order_sn), balance(), counts()) == ("refunded", 10, units)
    assert log() == [f"Asked to refund 10.00, {'with' if fields else 'without'} restocking."]


def test_an_action_never_reaches_beyond_the_ticked_rows(operator):
    item()
    ticked, other = declined(), declined()
    operator.act(ORDERS, "cancel", ticked, select_across=1)
    assert (status(ticked), status(other)) == ("closed", "pay_failed")
    assert operator.choose(ORDERS, "cancel", "nonsense").status_code == 400


@pytest.mark.parametrize(
    ("url", "action", "key", "field", "read", "line"),
    [
        (ITEMS, "restock", 1, "quantity", lambda: counts()[0], "Restocked +5, to 15 on sale."),
        (USERS, "top_up", "ann", "amount", balance, "Topped up +5.00, to 15.00."),
    ],
)
def test_a_form_sent_twice_applies_and_is_logged_once(operator, url, action, key, field, read, line):
    item()
    accounts.top_up("ann", Decimal(10))
    asked = operator.choose(url, action, key)

    def click(client):
        try:
            return notices(client.confirm(url, asked, note="Goodwill", **{field: 5}))
        finally:
            connections.close_all()

    with ThreadPoolExecutor(3) as pool:
        said = list(pool.map(click, [Operator(operator.user) for _ in range(3)]))
    assert sorted("Already done" in notice for notice in said) == [False, True, True]
    assert "already sent with another value" in notices(operator.confirm(url, asked, note="Goodwill", **{field: 6}))
    assert (read(), log()) == (15, [line])
    operator.act(url, action, key, note="Goodwill", **{field: 5})
    assert read() == 20
    assert "skipped" in notices(operator.act(url, action, key, note="Goodwill", **{field: -21}))
    for wrong in ("", "0", "1.005", "NaN", "1e30", "five"):
        assert "errorlist" in operator.act(url, action, key, note="Goodwill", **{field: wrong}).text
    assert (read(), len(log())) == (20, 2)
    assert audit().balanced


def test_pause_and_resume_are_in_the_action_log(operator):
    item(1), item(2)
    operator.choose(ITEMS, "pause", 1, 2)
    operator.choose(ITEMS, "resume", 2)
    assert dict(Goods.objects.values_list("id", "paused")) == {1: True, 2: False}
    assert {entry.user.username for entry in LogEntry.objects.all()} == {"olga"}
    found = operator.get("/admin/admin/logentry/", {"q": "2"}).context["cl"].result_list
    assert [entry.change_message for entry in found] == ["Resumed.", "Paused."]
    assert operator.get(f"/admin/admin/logentry/{found[0].pk}/change/").status_code == 200


def test_replay_restores_a_messages_tries_and_rewrites_a_lost_one(operator):
    item()
    stuck, lost = placed(), placed()
    LocalMessage.objects.filter(business_key=lost).delete()
    LocalMessage.objects.update(status=5, retry_count=5)
    operator.choose(MESSAGES, "replay", LocalMessage.objects.get().pk)
    operator.choose(ORDERS, "replay", lost)
    assert set(LocalMessage.objects.values_list("message_id", "status", "retry_count")) == {
        (f"{stuck}:pay:1", 0, 0),
        (f"{lost}:pay:1", 0, 0),
    }
    assert log() == ["Replayed."] * 2


@pytest.mark.parametrize(
    ("model", "queue"), [(orders.DeadLetter, "pay.result.queue"), (payments.DeadLetter, "order.reverse.queue")]
)
def test_dead_letters_are_replayed_or_discarded(operator, databases, model, queue):
    url = f"/admin/{model._meta.app_label}/deadletter/"
    databases.purge_queues(queue)
    dead_letters.keep(model, queue, [Rejected(b"\xff", "bad"), Rejected(b"junk", "bad")])
    operator.choose(url, "replay", model.objects.get(body=b"\xff").pk)
    asked = operator.choose(url, "discard", model.objects.get(body=b"junk").pk)
    assert model.objects.get(body=b"junk").status == "open"
    operator.confirm(url, asked)
    assert databases.take(queue) == [b"\xff"]
    assert sorted(model.objects.values_list("status", flat=True)) == ["discarded", "replayed"]
    assert log() == [f"Replayed to {queue}.", "Discarded."]


def test_each_action_needs_its_own_permission(clerk):
    item()
    order_sn = paid()
    dead_letters.keep(orders.DeadLetter, "pay.result.queue", [Rejected(b"junk", "bad")])
    letter, message = orders.DeadLetter.objects.get().pk, LocalMessage.objects.get().pk
    for name, action, key, fields in [
        ("orders.order", "replay", order_sn, {}),
        ("orders.order", "cancel", placed(), {}),
        ("orders.order", "refund", order_sn, {}),
        ("orders.localmessage", "replay", message, {}),
        ("orders.goods", "restock", 1, {"quantity": 1, "key": "k"}),
        ("orders.goods", "pause", 1, {}),
        ("orders.deadletter", "replay", letter, {}),
        ("orders.deadletter", "discard", letter, {}),
        ("payments.user", "top_up", "ann", {"amount": 1, "key": "k"}),
    ]:
        app, model = name.split(".")
        before = len(log())
        for verb, logged in (("change", 0), (action, 1)):
            staff = clerk(f"{app}.view_{model}", f"{app}.{verb}_{model}")
            staff.choose(f"/admin/{app}/{model}/", action, key, confirmed=1, **fields)
            assert len(log()) == before + logged, (name, action, verb)


def test_saving_a_name_during_a_sale_writes_back_no_old_count_or_term(operator):
    starts_at = datetime(2020, 1, 1, 9, 0, 0, 123456, UTC)
    item(starts_at=starts_at)
    opened = form_of(operator.get(ITEM))
    paid(), placed()
    meanwhile = {"price": Decimal(12), "paused": True, "limit_per_user": 2, "ends_at": starts_at.replace(year=2099)}
    catalog.save_item(1, meanwhile)
    mistake = operator.post(ITEM, opened | {"name": ""})
    assert "errorlist" in mistake.text
    assert operator.post(ITEM, form_of(mistake) | {"name": "Mill", "stock": 99, "sold": 0}).status_code == 302
    assert counts() == (8, 1, 1)
    assert Goods.objects.values("name", "starts_at", *meanwhile).get() == {
        "name": "Mill",
        "starts_at": starts_at,
        **meanwhile,
    }
    assert log() == ["Name: “Grinder” → “Mill”."]


def test_terms_that_clash_with_a_newer_change_are_refused(operator):
    item()
    opened = form_of(operator.get(ITEM))
    catalog.save_item(1, {"starts_at": datetime(2040, 1, 1, tzinfo=UTC)})
    saved = operator.post(ITEM, opened | {"ends_at_0": "2039-01-01", "ends_at_1": "00:00"}, follow=True)
    assert "The sale must end after it starts." in saved.text
    assert form_of(saved)["ends_at_0"] == ["2039-01-01"]
    assert (Goods.objects.get().ends_at, log()) == (None, [])


def test_an_item_is_added_with_its_opening_stock(operator):
    new = form_of(operator.get(f"{ITEMS}add/")) | {"id": 1, "name": "Mill", "price": "9.90", "opening_stock": 7}
    for wrong in ({"price": "0"}, {"opening_stock": -1}, {"id": 0}, {"name": "a\tb"}, {"limit_per_user": 0}):
        assert "errorlist" in operator.post(f"{ITEMS}add/", new | wrong).text
    assert agree(operator, f"{ITEMS}add/", operator.post(f"{ITEMS}add/", new)).redirect_chain
    assert "already exists" in operator.post(f"{ITEMS}add/", new).text
    assert counts() == (7, 0, 0)
    assert audit().balanced


def test_an_account_is_added_empty(operator):
    assert operator.post(f"{USERS}add/", {"id": "a/b_1", "balance": 50}).status_code == 302
    assert "already exists" in operator.post(f"{USERS}add/", {"id": "a/b_1"}).text
    assert balance("a/b_1") == 0
    asked = operator.choose(USERS, "top_up", "a/b_1", from_detail=1)
    assert operator.confirm(USERS, asked, amount="0.10").context["original"].balance == Decimal("0.10")


def test_an_action_on_a_locked_item_says_so_and_logs_nothing(operator, databases):
    item()
    with databases.connect("orders") as other, other.transaction():
        other.execute("SELECT FROM goods FOR UPDATE")
        assert "Someone else holds a lock" in notices(operator.act(ITEMS, "restock", 1, quantity=5))
    assert (counts(), log()) == ((10, 0, 0), [])


def test_a_discarded_letter_is_closed_for_good(operator, databases):
    url, queue = "/admin/orders/deadletter/", "pay.result.queue"
    databases.purge_queues(queue)
    dead_letters.keep(orders.DeadLetter, queue, [Rejected(b"junk", "bad")])
    key = orders.DeadLetter.objects.get().pk
    assert 'value="replay"' not in operator.confirm(url, operator.choose(url, "discard", key, from_detail=1)).text
    assert "closed for good" in notices(operator.choose(url, "replay", key))
    assert (databases.take(queue), orders.DeadLetter.objects.get().status) == ([], "discarded")


def test_resuming_an_ended_item_does_not_claim_that_it_sells(operator):
    item(paused=True, ends_at=datetime(2020, 1, 1, tzinfo=UTC))
    assert "Resumed, but nothing is on sale now (ended)." in notices(operator.choose(ITEMS, "resume", 1))


def test_the_item_form_makes_a_raffle_and_shows_its_seed_only_after_the_draw(operator):
    new = form_of(operator.get(f"{ITEMS}add/")) | {"id": 1, "name": "Shoe", "price": "9.90", "opening_stock": 7}
    new |= {"line": "raffle"}
    start = {"starts_at_0": "2099-01-01", "starts_at_1": "09:00"}
    assert "errorlist" in operator.post(f"{ITEMS}add/", new).text
    assert "There is no drop 5." in operator.post(f"{ITEMS}add/", new | start | {"drop_id": 5}).text
    catalog.save_drop(5, {"name": "Shoes"})
    assert operator.post(f"{ITEMS}add/", new | start | {"drop_id": 5}).status_code == 302
    raffle = Goods.objects.get(line="raffle", drop_id=5, listed=True)
    assert raffle.movements.get().made_by == "olga"
    page = operator.get(ITEM).text
    assert (raffle.draw_commitment in page, raffle.secret_seed in page) == (True, False)
    assert operator.get(ITEMS, {"secret_seed__gt": "8"}).status_code == 400
    Goods.objects.update(drawn_at=raffle.starts_at)
    assert raffle.secret_seed in operator.get(ITEM).text


def test_a_correction_of_a_balance_records_who_and_why(operator):
    accounts.top_up("ann", Decimal(10))
    assert "Say why" in operator.act(USERS, "top_up", "ann", amount=-4).text
    operator.act(USERS, "top_up", "ann", amount=-4, note="Credited <twice>")
    assert payments.Pay.objects.values_list("amount", "made_by", "note").latest("id") == (
        -4,
        "olga",
        "Credited <twice>",
    )
    assert "olga: Credited &lt;twice&gt;" in operator.get(LEDGER).text


def test_an_item_takes_a_sku_shipping_and_a_time_to_pay_and_is_found_by_its_sku(operator):
    item(1), item(2, sku="TAKEN")
    assert "TAKEN belongs to item 2" in operator.edit(ITEM, sku="TAKEN").text
    for wrong in ({"shipping": "-1"}, {"pay_within_seconds": 0}):
        assert "errorlist" in operator.edit(ITEM, **wrong).text
    operator.edit(ITEM, sku="G-1", shipping="0", pay_within_seconds=3600)
    assert Goods.objects.values_list("sku", "shipping", "pay_within_seconds").get(id=1) == ("G-1", 0, 3600)
    assert operator.listed(ITEMS, q="G-1") == ["1: Grinder"]
    stale = operator.get(ITEM)
    catalog.save_item(1, {"sku": None}), catalog.save_item(2, {"sku": "G-1"})
    operator.confirm(ITEM, stale, shipping="")
    assert Goods.objects.values_list("sku", "shipping").get(id=1) == (None, None)
