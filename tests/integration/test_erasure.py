import json
import subprocess
from decimal import Decimal
from types import SimpleNamespace

import pytest
from django.contrib.auth.models import User as StaffUser
from django.core.management import CommandError, call_command
from django.db import IntegrityError, connections
from django.utils import timezone
from psycopg import sql

from common.databases import UNAVAILABLE
from common.messaging import dead_letters
from common.messaging.records import Rejected
from operations.audit import audit
from operations.erasing import payments_side
from operations.erasing.buyer import CannotErase, UsedMeanwhile
from operations.erasing.erasure import erase_user
from operations.erasing.pseudonyms import is_pseudonym, new_pseudonym
from operations.models import Notice
from orders import models as orders
from orders.line import entering, leaving, serving
from orders.outbox.replay import replay_order
from orders.settling import changes
from orders.taking import intake
from payments import accounts, reversing
from payments import models as payments
from payments.cards import requests
from tests.harness import wait_until
from tests.harness.stand_in import sessions_of
from tests.integration import by_hand
from tests.integration.admin.support import USERS, Operator
from tests.integration.by_hand import adjust, deliver, fund, item, order_for, place, run_until_quiet, send

# Everything personal has this word in it, so that no escaping can hide it from a search.
MARK = "zebulon"
ID, NAME = f'{MARK}/é"@example.com', f"Mx {MARK}sen"
DETAILS = {"ship_to": {"name": NAME, "line1": f'{MARK} "Street" 7', "line2": "2"}, "metadata": {MARK: f"for {MARK}"}}

PERSONAL = {
    "orders": {
        "orders": "user_id idempotency_key reference failure_reason ship_to metadata",
        "adjustment": "note idempotency_key",
        "entries": "user_id reference reason ship_to metadata",
        "entry_key": "user_id key",
        "local_message": "content last_error before_replays",
        "webhook": "content",
        "dead_letter": "body cause",
        "django_admin_log": "object_id object_repr change_message",
        "monitoring_notice": "text",
    },
    "payments": {
        "users": "id name",
        "pay": "user_id idempotency_key note",
        "checkout": "user_id ship_to",
        "card": "user_id brand last4 expires fingerprint",
        "dead_letter": "body cause",
    },
}
# A new column that can hold text belongs either above, with a value in `history`, or here.
IMPERSONAL = {
    "orders": "payment_ref payment_url sku stored_line_items refund_problem dispute",
    "adjustment": "corrected correction_digest returns made_by",
    "entries": "cancelled_by cancelled_by_name",
    "entry_key": "request",
    "refund": "key source status reason words provider_ref",
    "local_message": "message_id business_type",
    "webhook": "event_id last_error",
    "dead_letter": "queue digest status",
    "monitoring_notice": "name last_error",
    "pay": "reason provider_ref made_by",
    "checkout": "currency name traceparent reason session_ref url payment_ref disputes"
    " call last_error line_items ship_to_countries provider card_ref",
    "card": "status session_ref url provider_ref call last_error",
}
TABLES_ABOUT_NO_BUYER = """
    ^(auth_|axes_|django_(celery_beat_|content_type|migrations|session)|lease$|mark$|drawn_order$|item_name$
    |(goods|drops|stock_movement|tally|currency|notification|provider_state)$)
"""
TEXT_COLUMNS = """
    SELECT table_name, column_name FROM information_schema.columns
    WHERE table_schema = 'public' AND udt_name ~ 'char|text|json|bytea' AND table_name !~ ('(?x)' || %s)
"""


def text_columns(databases, service):
    return {tuple(row) for row in databases.sql(service, TEXT_COLUMNS, [TABLES_ABOUT_NO_BUYER])}


def named(tables):
    return {(table, column) for table, columns in tables.items() for column in columns.split()}


def marked_columns(databases, service):
    holds = sql.SQL("SELECT FROM {} WHERE {}::text ~ %s")
    with databases.connect(service) as db:
        return {
            place
            for place in text_columns(databases, service)
            if db.execute(holds.format(*map(sql.Identifier, place)), [f"{MARK}|{MARK.encode().hex()}"]).rowcount
        }


def dump(databases, service):
    url = databases.env[f"SECKILL_{service.upper()}_DATABASE_URL"]
    return subprocess.run(
        [databases.servers.postgres.programs / "pg_dump", url], capture_output=True, check=True
    ).stdout


def assert_forgotten(databases):
    for service in PERSONAL:
        dumped = dump(databases, service)
        assert b"COPY public.dead_letter" in dumped
        assert [
            line for line in dumped.splitlines() if MARK.encode() in line or MARK.encode().hex().encode() in line
        ] == []


def assert_balanced():
    report = audit()
    assert report.balanced, report.findings


def pseudonym():
    [user_id] = {order.user_id for order in orders.Order.objects.exclude(user_id="bob")}
    assert is_pseudonym(user_id)
    return user_id


@pytest.fixture
def history(databases, settings):
    """A buyer who has left something in every table, beside another who must lose nothing."""
    settings.ORDER_EVENTS, settings.WEBHOOK_URL, settings.CURRENCY = True, "http://127.0.0.1:9/", "EUR"
    item()
    item(2, line="waitlist")
    item(3, stock=0, line="waitlist")
    accounts.open_accounts([accounts.NewAccount(ID, NAME, Decimal(0))])
    accounts.top_up(ID, Decimal("15.00"), f"{MARK}-top-up", note=f"Cash from {MARK}")
    operator = Operator(StaffUser.objects.create_superuser("olga"))
    operator.act(USERS, "top_up", ID, amount="5.00", note="Goodwill")
    entry = operator.user.logentry_set.get()
    entry.change_message = f"Asked for by {NAME}."
    entry.save()
    fund("bob", "30.00")

    together = [
        order_for(1, ID, 1, f"{MARK}-cart", f"{MARK}-key", **DETAILS),
        order_for(1, "bob", 1, "cart-b"),
    ]
    paid, bobs = (order["orderSn"] for order in intake.place_orders(together))
    entering.enter([entering.EntryRequest(2, ID, 1, f"{MARK}-entry", reference=f"{MARK}-raffle", **DETAILS)])
    [unwanted] = entering.enter([entering.EntryRequest(3, ID)])
    leaving.cancel_as_staff(unwanted["entryId"], "olga", f"A twin of {MARK}", bar=False)
    serving.serve(2)
    in_flight = send()
    for kind, body in in_flight:
        for result in deliver(kind, body) if kind == "pay" else ():
            deliver(*result)

    adjust(paid, "1.00", paid_outside=True, key=f"{MARK}-refund", note=f"Paid to the bank of {MARK}")
    run_until_quiet()

    declined = place(ID, reference=f"{MARK}-second")
    deliver("pay", *(body for kind, body in send() if kind == "pay"))
    deliver("result", {"orderSn": declined, "status": 1, "attempt": 1, "errorMessage": f"{NAME} ({ID}) has too little"})
    replay_order(declined)
    changes.cancel([declined])

    by_card = place(ID)
    requests.pay([{"orderSn": by_card, "userId": ID, "amount": Decimal("10.00")}])
    changes.cancel([by_card])
    reversing.reverse([{"orderSn": by_card, "userId": ID, "amount": Decimal("10.00")}])
    run_until_quiet()
    deliver("result", {"orderSn": by_card, "status": 2})  # A checkout's result comes from the runner.
    payments.Checkout.objects.update(ship_to=DETAILS["ship_to"])
    orders.LocalMessage.objects.filter(message_id=f"{declined}:pay:1").update(last_error=f"{NAME} has too little")

    unknown = "00000000-0000-7000-8000-000000000000"
    record = {"orderSn": unknown, "userId": ID, "reference": f"{MARK}-lost"}
    letters = [
        Rejected(json.dumps(record).encode(), f"no amount for {ID}", unknown),
        Rejected(json.dumps(record | {"reference": f"{MARK}-also-lost"}).encode(), "no amount", unknown),
        Rejected(b"\xff" + json.dumps([record], ensure_ascii=False).replace("/", "\\/").encode()[:-3], "cut off"),
        Rejected(json.dumps({"orderSn": paid, "errorMessage": f"{MARK}-cart of {NAME}"}).encode(), "no status", paid),
        Rejected(json.dumps({"orderSn": paid, "shipTo": {"city": f"{MARK}}}ville"}}).encode()[:-4], "cut off"),
        Rejected(json.dumps({"orderSn": bobs, "userId": "bob", "reference": "cart-b"}).encode(), "no amount", bobs),
    ]
    dead_letters.keep(orders.DeadLetter, "order.result.queue", letters)
    dead_letters.keep(payments.DeadLetter, "order.pay.queue", letters)
    shown = dict.fromkeys(("brand", "last4", "expires", "fingerprint"), MARK)
    payments.Card.objects.create(user_id=ID, status="saved", created_at=timezone.now(), **shown)
    Notice.objects.create(name="audit", firing=True, text=f"user {ID} is charged")
    return SimpleNamespace(paid=paid, declined=declined, bobs=bobs, requests=in_flight)


def test_after_an_erasure_no_dump_has_the_id_name_addresses_or_references(history, databases):
    for service, tables in PERSONAL.items():
        assert marked_columns(databases, service) == named(tables)
        assert text_columns(databases, service) - named(tables) - named(IMPERSONAL) == set()
    others = {
        service: [line for line in dump(databases, service).splitlines() if b"bob" in line] for service in PERSONAL
    }
    totals = audit().totals

    done = databases.seckill("erase_user", ID, env={"SECKILL_ORDER_EVENTS": "true"})

    assert done.stdout.startswith("Erased from: orders (4), adjustments (1), entries (2), messages")
    assert pseudonym() not in done.stdout + done.stderr
    assert_forgotten(databases)
    assert_balanced()
    assert audit().totals == totals
    for service, model in (("orders", orders.DeadLetter), ("payments", payments.DeadLetter)):
        assert set() < set(others[service]) <= set(dump(databases, service).splitlines())
        assert b'"userId": "bob", "reference": "cart-b"' in bytes(model.objects.get(order_sn=history.bobs).body)
    told = [each.content for each in orders.LocalMessage.objects.order_by("-id")[:6]]
    assert sorted(event["type"] for event in told) == ["entry.updated"] * 2 + ["order.updated"] * 4
    assert not erase_user(ID)


def test_an_address_from_the_pay_page_stays_erased_beside_live_workers(system):
    shop = system(cards=True, ship_to_countries="DE", order_events="true", provider_poll_seconds=1)
    shop.put_item(shipping="4.90")
    order_sn = shop.check_out("ann")["orderSn"]
    [session] = sessions_of(shop.stripe.account, order_sn)
    address = {name: f"{MARK} {name}" for name in ("name", "email", "line1", "line2", "postal_code", "city", "state")}
    intent_id = shop.stripe.account.pay(session["id"], address)
    assert shop.wait_for_status(order_sn, "paid")["shipTo"]["city"] == f"{MARK} city"
    assert all(MARK.encode() in dump(shop, service) for service in PERSONAL)

    shop.seckill("erase_user", "ann")

    # Each of these makes the worker read the session again, where the provider still shows the address.
    shop.stripe.account.refund(intent_id, 100)
    wait_until(lambda: shop.order(order_sn)["refundedAmount"] == "1.00")
    shop.api.post(f"/api/orders/{order_sn}/refund").raise_for_status()
    assert shop.wait_for_status(order_sn, "refunded")["shipTo"] == {"country": "DE"}
    assert_forgotten(shop)
    assert [log.name for log in shop.folder.glob("*.log") if MARK in log.read_text()] == []
    shop.assert_balanced()


def test_a_crash_between_the_two_databases_is_mended_by_running_again(history, databases, monkeypatch):
    def erase_then_lose_the_other_connection(buyer):
        counts = commit_payments(buyer)
        connections["default"].connection.close()
        return counts

    commit_payments = payments_side.erase
    monkeypatch.setattr(payments_side, "erase", erase_then_lose_the_other_connection)
    with pytest.raises(UNAVAILABLE):
        erase_user(ID)
    monkeypatch.undo()
    connections.close_all()
    assert (orders.Order.objects.filter(user_id=ID).count(), payments.Pay.objects.filter(user_id=ID).count()) == (4, 0)
    assert_balanced()

    erase_user(ID)

    assert set(payments.Pay.objects.values_list("user_id", flat=True)) == {"bob", pseudonym()}
    assert_forgotten(databases)
    assert_balanced()


def test_old_requests_neither_charge_nor_bring_the_id_back_and_a_refund_still_works(history, databases):
    overtaken = place(ID, reference=f"{MARK}-late")
    [(_, late_pay)] = [message for message in send() if message[0] == "pay"]
    changes.cancel([overtaken])
    run_until_quiet()
    erase_user(ID)
    money = audit().totals["money"]

    deliver("pay", late_pay, *(body for kind, body in history.requests if kind == "pay"))
    deliver("reverse", {"orderSn": history.declined, "userId": ID, "amount": "10.00"})
    assert audit().totals["money"] == money
    changes.refund([history.paid])
    run_until_quiet()

    assert (by_hand.status(history.paid), by_hand.balance(pseudonym())) == ("refunded", "9.00")
    assert_forgotten(databases)
    assert_balanced()


def test_an_open_order_a_request_an_entry_or_a_balance_is_refused_and_changes_nothing(databases):
    def refusal():
        with pytest.raises(CannotErase) as refused:
            erase_user("ann")
        assert {row.user_id for row in (*orders.Order.objects.all(), *payments.Pay.objects.all())} == {"ann"}
        return str(refused.value)

    item()
    item(2, stock=0, line="waitlist")
    fund("ann", "12.50")
    order_sn = place("ann")
    assert f"order {order_sn} is pending" in refusal()
    run_until_quiet()
    assert "a balance of 2.50" in refusal()
    fund("ann", "-2.50")
    replay_order(order_sn)
    assert f"request {order_sn}:pay:1 has no answer" in refusal()
    run_until_quiet()
    [entry] = entering.enter([entering.EntryRequest(2, "ann")])
    assert f"entry {entry['entryId']} is waiting" in refusal()
    with pytest.raises(CannotErase, match="pseudonym"):
        erase_user(new_pseudonym())
    with pytest.raises(CommandError, match="no user id"):
        call_command("erase_user", "")


def test_an_id_of_digits_is_not_taken_for_any_other_number(databases):
    others = [b'{"userId": "170", "goodsId": 17, "amount": "17"}', b'{"userId": "17 b"}']
    bodies = [b'{"userId": 17, "amount": "17.50"}', *others]
    dead_letters.keep(payments.DeadLetter, "order.pay.queue", [Rejected(body, "no orderSn") for body in bodies])
    assert erase_user("17") == {"dead letters": 1}
    [theirs] = {bytes(letter.body) for letter in payments.DeadLetter.objects.all()} - set(others)
    assert is_pseudonym(json.loads(theirs)["userId"])
    assert json.loads(theirs)["amount"] == "17.50"


def test_a_top_up_during_an_erasure_keeps_its_account_and_is_reported(databases, monkeypatch):
    def top_up_first(user_id):
        fund(user_id, "5.00")
        return delete_account(user_id)

    accounts.open_accounts([accounts.NewAccount("ann", "Ann", Decimal(0))])
    delete_account = payments_side.delete_account
    monkeypatch.setattr(payments_side, "delete_account", top_up_first)
    with pytest.raises(UsedMeanwhile):
        erase_user("ann")
    assert by_hand.balance("ann") == "5.00"
    assert_balanced()


def test_orders_only_leaves_the_payments_database_alone(databases):
    item()
    fund("ann", "10.00")
    place("ann")
    run_until_quiet()
    call_command("erase_user", "ann", "--orders-only")
    assert (is_pseudonym(pseudonym()), by_hand.balance("ann")) == (True, "0.00")


def test_the_ledger_allows_a_pseudonym_and_no_other_change(databases):
    accounts.top_up("ann", Decimal(5), "key")
    ledger, erased = payments.Pay.objects.all(), {"user_id": new_pseudonym(), "idempotency_key": None}
    for change in (
        {"amount": 6},
        {"user_id": "bob", "idempotency_key": None},
        {"idempotency_key": None},
        erased | {"amount": 6},
        erased | {"created_at": timezone.now()},
        erased | {"idempotency_key": "other"},
    ):
        with pytest.raises(IntegrityError, match="append-only"):
            ledger.update(**change)
    assert ledger.update(**erased) == 1
    with pytest.raises(IntegrityError, match="append-only"):
        ledger.update(user_id=new_pseudonym())
    with pytest.raises(IntegrityError, match="append-only"):
        ledger.delete()


@pytest.mark.long
def test_a_script_that_left_twenty_thousand_orders_is_erased_within_the_transactions_bounds(databases, settings):
    settings.ORDER_EVENTS = True
    item(stock=20_000)
    for batch in range(20):
        wanted = [order_for(1, ID, 1, f"{MARK}-{batch}-{n}", f"{MARK}-key-{batch}-{n}") for n in range(1000)]
        order_sns = [order["orderSn"] for order in intake.place_orders(wanted)]
        asked = [{"orderSn": order_sn, "userId": ID, "amount": "10.00"} for order_sn in order_sns]
        deliver("result", *(body for _, body in deliver("pay", *asked)))
        changes.cancel(order_sns)
    assert erase_user(ID) == {"orders": 20_000, "messages": 80_000, "ledger entries": 20_000}
    assert_forgotten(databases)
