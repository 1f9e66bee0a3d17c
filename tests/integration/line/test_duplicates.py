"""One entry for each card, and for each identity that the shop gives."""

import functools
from decimal import Decimal
from uuid import NAMESPACE_OID, uuid5

import pytest

from common import card_tokens
from common.databases import ORDERS, query
from common.refusals import Refusal
from orders.items import catalog
from orders.line import leaving, serving
from orders.line.entering import EntryRequest, enter
from orders.models import Entry, LocalMessage
from orders.models.entry import CancelledBy, EntryIdentity
from orders.web import entries
from tests.integration.line import support
from tests.integration.line.support import (
    at_once,
    buyers,
    field,
    let_the_start_pass,
    raffle,
    told,
    until_decided,
    withdraw,
)

SIZES = (1, 2, 3)
ADDRESS = {"line1": "Domplatz 1", "country": "DE"}


@pytest.fixture(autouse=True)
def drop(databases, settings):
    settings.PAYMENT_PROVIDER = "stripe"
    catalog.save_drop(7, {"name": "Shoe"})
    for size in SIZES:
        raffle(size, drop_id=7)


def request(user_id, goods_id=1, card=None, identities=None, **fields):
    """As the route makes it. `card` is the card's fingerprint."""
    token = card and card_tokens.issue(user_id, str(uuid5(NAMESPACE_OID, user_id + card)), card)
    body = {"cardToken": token, "identities": identities}
    card_id, hashes = entries._card_and_identities(body, user_id, by_shop=True)
    return EntryRequest(goods_id, user_id, card_id=card_id, identities=hashes, **fields)


def ask(*arguments, **fields):
    return told(enter([request(*arguments, **fields)]))[0]


def entered(*arguments, **fields):
    return enter([request(*arguments, **fields)])[0]["entryId"]


def bar(entry_id):
    return leaving.cancel_each([leaving.Departure(entry_id, reason="Fake", cancelled_by=CancelledBy.SHOP, barred=True)])


def draw():
    let_the_start_pass()
    serving.move_lines()


@pytest.mark.parametrize("shared", [{"card": "visa"}, {"identities": ["1 main st", "+4915"]}])
@pytest.mark.parametrize("in_one_batch", [True, False])
def test_thirty_accounts_that_enter_for_different_sizes_at_once_get_one_entry(shared, in_one_batch):
    requests = [request(user_id, SIZES[at % 3], **shared) for at, user_id in enumerate(buyers(30))]

    apart = [functools.partial(until_decided, enter, each) for each in requests]
    outcomes = enter(requests) if in_one_batch else at_once(*apart)

    assert (sorted(told(outcomes)), Entry.objects.count()) == (["duplicate_entry"] * 29 + ["waiting"], 1)
    assert {str(no.facts) for no in outcomes if isinstance(no, Refusal)} == {"{}"}


def test_one_shared_identity_is_enough_and_a_refused_entry_takes_none():
    entered("ann", card="visa", identities=["home"])
    assert ask("bob", card="amex", identities=["work", "home"]) == "duplicate_entry"
    assert ask("cy", card="amex", identities=["work", "visa"]) == "waiting"


def test_each_drop_and_each_item_outside_one_has_hashes_of_its_own():
    raffle(8)
    raffle(9)
    users = {1: "ann", 8: "bob", 9: "cy"}
    assert [ask(user_id, goods_id, card="visa") for goods_id, user_id in users.items()] == ["waiting"] * 3
    assert (ask("di", 8, card="visa"), EntryIdentity.objects.count()) == ("duplicate_entry", 3)


def test_cancelling_frees_the_card_and_the_buyer_cannot_return_with_it_once_another_has_it():
    withdraw([entered("ann", card="visa")])
    assert [ask("bob", 2, card="visa"), ask("ann", card="visa")] == ["waiting", "duplicate_entry"]


def test_a_buyer_who_returns_with_another_card_holds_only_that():
    withdraw([first := entered("ann", card="visa")])
    assert entered("ann", card="amex") == first
    assert [ask("bob", card="visa"), ask("cy", card="amex")] == ["waiting", "duplicate_entry"]


@pytest.mark.parametrize("when", ["waiting", "withdrawn", "served"])
def test_a_barred_entry_keeps_its_card(when):
    entry_id = entered("ann", card="visa")
    if when == "withdrawn":
        withdraw([entry_id])
        withdraw([entered("bob", card="visa")])
    elif when == "served":
        draw()

    for _ in range(2):
        [barred] = bar(entry_id)
        assert (barred["barred"], barred["status"]) == (True, "served" if when == "served" else "cancelled")
    assert [ask("cy", 2, card="visa"), ask("ann", 2, card="amex")] == ["duplicate_entry", "invalid_state"]


def test_barring_a_winner_keeps_their_order_and_announces_no_second_win(settings):
    settings.ORDER_EVENTS = True
    entry_id = entered("ann", card="visa")
    draw()
    order_sn = field("orderSn", [entry_id])
    bar(entry_id)

    events = LocalMessage.objects.filter(content__entry__entryId=entry_id).order_by("id")
    assert [each.content["type"] for each in events] == ["entry.served", "entry.updated"]
    assert (field("orderSn", [entry_id]), told(withdraw([entry_id]))) == (order_sn, ["invalid_state"])


def test_a_winner_keeps_their_card_although_they_enter_again_and_cancel():
    entered("ann", card="visa")
    draw()
    withdraw([entered("ann", 2, card="visa")])
    assert ask("bob", 3, card="visa") == "duplicate_entry"


def test_a_key_is_bound_to_the_card_and_the_identities():
    details = {"card": "visa", "identities": ["a", "b"], "idempotency_key": "k"}
    first = entered("ann", **details)
    assert entered("ann", **details | {"identities": ["b", "a"]}) == first
    for other in ({"card": "amex"}, {"card": None}, {"identities": ["a"]}):
        assert ask("ann", **details | other) == "idempotency_key_reused"


def test_a_drop_can_require_a_card_and_still_serves_those_who_entered_before():
    before = entered("ann")
    catalog.save_drop(7, {}, for_all={"requires_card": True})
    assert [ask("bob", identities=["home"]), ask("bob", card="visa")] == ["card_required", "waiting"]
    draw()
    assert field("status", [before]) == ["served"]


def test_an_entry_with_a_card_brings_the_address_that_a_page_would_ask_for(settings):
    catalog.save_item(1, {"shipping": Decimal(0)})
    assert ask("ann", card="a") == "waiting"
    settings.SHIP_TO_COUNTRIES = ["DE"]
    assert ask("bob", card="b", ship_to={"email": "bob@example.com"}) == "invalid_request"
    assert ask("bob", 2, card="b", shipping=Decimal(5)) == "invalid_request"
    assert [ask("bob", card="b", ship_to=ADDRESS), ask("cy", 2, card="c"), ask("di")] == ["waiting"] * 3


def test_entering_reads_no_more_in_a_full_drop_with_statistics_from_before_the_sale(monkeypatch):
    monkeypatch.setattr(support, "TABLES", [*support.TABLES, "entry_identity"])
    query(ORDERS, "TRUNCATE entries, entry_identity; ANALYZE entries, entry_identity")
    enter([request(user_id, card=user_id) for user_id in buyers(3000)])
    withdraw([entered("ann", card="old")])
    batch = [request("ann", card="new"), *(request(f"new {user_id}", card=user_id) for user_id in buyers(20))]

    assert support.rows_read_by(enter, batch) < 200
